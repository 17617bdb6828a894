"""The whole page, in a browser. Opening one checks that it draws offline with no console errors."""

import re
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest
from projects import churn, edit_config, score, write_project

from churn_pipeline import layout, query
from churn_pipeline.errors import ChurnError
from churn_pipeline.quoting import literal
from churn_pipeline.report.page import write_report
from churn_pipeline.warehouse.schema import tables

MARKUP = "<a href='x'>a</a><b>&lt;\"</script><img src=x>"


def panel(page, title):
    return page.locator(f".panel:has(h3:text-is('{title}'))")


def words(page):
    text = page.locator("body").inner_text()
    assert not re.search(r"\b(None(?! of)|nan|NaN|inf|null|undefined)\b", text)
    return text


def test_a_live_campaign(browser, edited):
    folder = edited("select 1")
    page = browser.open(write_report(folder), on_desktop=True, draws=True)
    cutoff = query("from current_cutoff", folder).iloc[0]

    assert page.locator("h1").inner_text() == f"Contact {cutoff.contact_count} customers"
    assert page.locator(".tile .figure").all_inner_texts()[1] == f"{cutoff.expected_profit:,.0f}"
    charts = page.locator(".panel:has(.chart) h3").all_inner_texts()
    assert [title for title in charts if not title.startswith("Churn by “")] == [
        "Profit against list size",
        "Profit against save rate",
        "Uplift curve",
        "Lift",
        "Gains",
        "Calibration",
        "ROC curve",
        "The model against plain rules",
        "What drives the risk",
        "Churn by month",
        "Predicted against actual",
        "How past rankings held up",
        "Customers saved",
        "Net earnings",
        "Drift",
    ]
    assert any(title.startswith("Churn by “") for title in charts)
    for basis, titles in {
        "Forecast": ["Profit against list size", "Profit against save rate", "Whom to contact"],
        "Backtest": ["Hits and misses in money", "The model against plain rules", "Leaderboard"],
        "Measured": ["Net earnings", "Contacts against controls"],
    }.items():
        assert [panel(page, title).locator(".badge").inner_text() for title in titles] == [basis] * len(titles)

    top = query("from call_list limit 10", folder)
    listed = panel(page, "Whom to contact")
    assert listed.locator("tbody th").all_inner_texts() == [
        f"{row.contact_rank}. {row.customer_id}" for row in top.itertuples()
    ]
    assert listed.locator("td li").first.inner_text() == top.reason_1[0]
    controls = query("from latest_risk_scores where action = 'control'", folder).customer_id
    source = (folder / layout.REPORT).read_text("utf-8")
    assert len(controls) and not set(controls) & set(re.findall(r"C\d{5}", source))
    assert source.count("* plotly.js v") == 1
    assert not re.search("[$€£]|n/a", words(page))
    browser.narrow_to_a_phone()
    assert browser.overflow() == 0
    assert_turns_dark(page)


def assert_turns_dark(page):
    background = "chart => getComputedStyle(chart.querySelector('.main-svg')).backgroundColor"
    assert page.locator(".chart").first.evaluate(background) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"() => ({background})(document.querySelector('.chart')) == 'rgb(29, 35, 43)'")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 29)"
    page.goto("about:blank")  # or it would draw everything again
    page.emulate_media(color_scheme="light")


def test_users_text_stays_text(browser, edited):
    text, long = literal(MARKUP), literal(MARKUP + "W" * 200)
    folder = edited(f"""
        update risk_scores set customer_id = {long} || customer_id, reason_1 = {long};
        update cutoffs set notes = [{long}];
        update feature_importance set label = {text}, direction = 'riskiest: ' || {text};
        update segments set label = {long} || label, segment = {text};
        update source_health set source = {long};
        update leaderboard set candidate = {text}, own_metrics = json_object({text}, 0.5);
        update models set name = {long}, selected_by = {text};
    """)
    page = browser.open(write_report(folder), draws=True)

    for title in ("Whom to contact", "Leaderboard", "What drives the risk", "Sources", "Notes from the run"):
        assert MARKUP in panel(page, title).inner_text()
    chart = panel(page, "The model against plain rules").locator(".chart")
    assert chart.locator(".annotation-text", has_text=MARKUP[:25]).count()
    chart.scroll_into_view_if_needed()
    chart.evaluate("chart => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 0}])")
    assert MARKUP in chart.locator(".hovertext").text_content()
    assert page.locator("main :is(a, b, img, script), footer :is(a, b, img), .chart tspan[style]").count() == 0


def test_a_labelled_table_with_no_campaign(browser, tmp_path):
    random = np.random.default_rng(0)
    is_risky = random.random(600) < 0.4
    customers = pd.DataFrame(
        {
            "id": range(600),
            "<i>plan</i>": np.where(is_risky, "<b>monthly</b>", "yearly"),
            "left": np.where(random.random(600) < np.where(is_risky, 0.6, 0.1), "Yes", "No"),
        }
    )
    config = {
        "churn": {"definition": "labelled", "source": "crm", "label": "left", "churned": "Yes"},
        "sources": {"crm": {"kind": "attributes", "path": "crm.csv", "customer": "id"}},
    }
    write_project(tmp_path, config, {"crm.csv": customers.to_csv(index=False)})
    score(tmp_path)
    page = browser.open(tmp_path / layout.REPORT)

    assert "“<b>monthly</b>” is riskiest" in panel(page, "What drives the risk").inner_text()
    assert "a labelled table has no dates" in panel(page, "Past scores").inner_text()
    assert "leavers reached" in panel(page, "Hits and misses").inner_text()
    assert not re.search("(Forecast|Backtest) profit|a month|n/a|shifting|Drift", words(page))
    assert "rule: best column: " in panel(page, "Leaderboard").inner_text()

    assert page.locator("[data-part=binding]").inner_text() == "Fill in “Value of keeping one”."
    for key, value in {"customer_value": "400", "contact_cost": "30", "save_rate": "25"}.items():
        page.locator(f"input[name={key}]").fill(value)
    lines = page.locator("[data-part=toml]", has_text="save_rate").inner_text()
    planned = float(page.locator("[data-part=profit]").inner_text().replace(",", ""))
    edit_config(tmp_path, **tomllib.loads(lines))
    score(tmp_path)
    assert planned > 0 and planned == pytest.approx(query("from current_cutoff", tmp_path).expected_profit[0], rel=0.01)


def test_a_backfilled_cutoff(browser, edited):
    folder = edited("""
        update runs set is_live = false;
        update cutoffs set backfilled = true;
        update performance set backfilled = true;
        delete from campaign_results;
    """)
    page = browser.open(write_report(folder))

    assert page.locator("h1").inner_text().startswith("The list would have held")
    assert "for comparison only" in page.locator(".warning").first.inner_text()
    assert "never count as campaigns" in panel(page, "Campaign results").inner_text()
    assert "Measured" not in page.locator("header .badge, #results .badge").all_inner_texts()
    assert not re.search("churn export|n/a", words(page))


def test_an_empty_list_before_any_window_has_closed(browser, edited):
    folder = edited("""
        update risk_scores set action = 'none', contact_rank = null, customer_value = 1;
        update cutoffs set contact_count = 0, control_count = 0, expected_cost = 0, expected_profit = 0,
            break_even_save_rate = null, window_closes = '2025-08-08';
        update leaderboard set profit = 0, gain_on_churners = 0, loss_on_stayers = 0,
            contacted_churners = 0, contacted_stayers = 0;
        delete from performance;
        delete from campaign_results;
    """)
    page = browser.open(write_report(folder))

    assert page.locator("h1").inner_text() == "Contact nobody this time"
    assert "the best list is an empty one" in panel(page, "Profit against list size").inner_text()
    assert "Nobody would have been on the list" in panel(page, "Hits and misses in money").inner_text()
    assert "in its top tenth" in panel(page, "The model against plain rules").inner_text()
    assert "known from 8 August 2025" in panel(page, "Past scores").inner_text()
    assert not re.search("Break-even|n/a", words(page))


def test_unknown_figures_are_left_out_or_marked(browser, edited):
    blanked = [
        f"update {name} set {column} = " + ("'nan'" if name == "leaderboard" else "null")
        for name, table in tables().items()
        for column, (kind, _) in table.columns.items()
        if kind == "double" and (name, column) != ("cutoffs", "save_rate")
    ]
    page = browser.open(write_report(edited(";".join(blanked))))

    assert page.locator(".chart").count() == 0
    assert page.locator(".tile .figure").all_inner_texts()[1:] == ["n/a"] * 3
    assert "n/a" not in " ".join(page.locator(".reading").all_inner_texts())
    assert "Sources" in words(page)


def test_each_term_is_explained_once_where_it_first_appears(browser, edited):
    page = browser.open(write_report(edited("select 1")))
    terms = page.locator("dfn").all_inner_texts()

    assert len(terms) == len(set(terms)) and {"Controls", "Save rate", "Break-even", "Backtest", "AUC"} <= set(terms)
    for term in ("Break-even", "AUC", "Calibration"):
        first = page.locator("header, .panel").filter(has_text=re.compile(rf"\b{term}\b", re.IGNORECASE)).first
        assert term in first.locator("dfn").all_inner_texts()


def test_names_and_currency_appear_only_when_asked_for(browser, live_copy):
    assert "Account " not in write_report(live_copy).read_text("utf-8")
    edit_config(live_copy, currency="<b>", report={"columns": ["name"]})
    churn("report", "--project", live_copy)
    page, top = browser.open(live_copy / layout.REPORT), query("from call_list limit 10", live_copy)

    listed = panel(page, "Whom to contact")
    names = listed.locator("[data-heading=name]").all_inner_texts()
    assert names == [f"Account {int(each[1:])}" for each in top.customer_id]
    last = [f"{day.day} {day:%b %Y}" if pd.notna(day) else "" for day in top.last_contacted_on]
    assert any(last) and listed.locator("[data-heading='Last contact']").all_text_contents() == last
    for amount in (".tile:nth-child(2) .figure", "[data-part=profit]"):
        assert re.fullmatch(r"<b>[\d,]+", page.locator(amount).inner_text())

    edit_config(live_copy, report={"columns": ["nmae"]})
    assert "No source has a column <code>nmae</code>" in write_report(live_copy).read_text("utf-8")


def test_links_stay_in_reach_on_a_phone(browser, edited):
    page = browser.open(write_report(edited("select 1")))
    page.locator("nav a", has_text="Results").click()
    boxes = [link.bounding_box() for link in page.locator("nav a").all()]
    assert all(0 <= box["y"] < 80 and 0 <= box["x"] <= 360 - box["width"] for box in boxes)
    assert max(box["y"] + box["height"] for box in boxes) <= page.locator("#results h2").bounding_box()["y"] < 200


def test_nothing_is_cut_from_the_printed_page(browser, edited):
    """A4 is narrower than Letter, and a phone's layout is the furthest from paper's."""
    folder = edited("update source_health set row_count = 123456789012, rows_month_before = 987654321")
    page = browser.open(write_report(folder), draws=True)
    values = page.locator(".chart .annotation:nth-child(even), .reading, td.amount, thead th").all_text_contents()
    page.pdf(path=folder / "report.pdf", format="A4")
    read = subprocess.run(["pdftotext", "-raw", folder / "report.pdf", "-"], capture_output=True, check=True, text=True)
    printed = "".join(read.stdout.split())

    assert len(values) > 150
    assert [value for value in values if "".join(value.split()) not in printed] == []
    assert "Halfthespending" in printed and "Mostcontacts" not in printed
    boxes = subprocess.run(["pdftotext", "-bbox", folder / "report.pdf", "-"], capture_output=True, text=True).stdout
    width = float(re.search(r'page width="([\d.]+)', boxes)[1])
    # Text that overflows would reach the margin, or make the browser shrink the whole page.
    assert width - 60 < max(map(float, re.findall(r'xMax="([\d.]+)', boxes))) < width - 33
    top, bottom = re.search(r'yMin="([\d.]+)"[^>]*yMax="([\d.]+)">Contact<', boxes).groups()
    assert float(bottom) - float(top) > 34 * 0.75


def test_there_is_no_report_before_the_first_run(tmp_path):
    with pytest.raises(ChurnError, match="Run `churn score` first"):
        write_report(tmp_path)
