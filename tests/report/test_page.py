"""The whole page, in a browser. Opening one checks that it draws offline with no console errors."""

import re

import numpy as np
import pandas as pd
import pytest
from projects import score, write_project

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
    page = browser.open(write_report(folder), on_desktop=True)
    cutoff = query("from current_cutoff", folder).iloc[0]

    assert page.locator("h1").inner_text() == f"Contact {cutoff.contact_count} customers"
    assert page.locator(".tile .figure").all_inner_texts()[1] == f"{cutoff.expected_profit:,.0f}"
    charts = page.locator(".panel:has(.chart) h3").all_inner_texts()
    assert [title for title in charts if not title.startswith("Churn by “")] == [
        "Profit against list size",
        "Profit against save rate",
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
    assert listed.locator("li").first.inner_text() == top.reason_1[0]
    controls = query("from latest_risk_scores where action = 'control'", folder).customer_id
    source = (folder / layout.REPORT).read_text("utf-8")
    assert len(controls) and not set(controls) & set(re.findall(r"C\d{5}", source))
    assert source.count("* plotly.js v") == 1
    assert not re.search("[$€£]|n/a", words(page))
    browser.narrow_to_a_phone()
    assert browser.overflow() == 0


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
    page = browser.open(write_report(folder))

    for title in ("Whom to contact", "Leaderboard", "What drives the risk", "Sources", "Notes from the run"):
        assert MARKUP in panel(page, title).inner_text()
    chart = panel(page, "The model against plain rules").locator(".chart")
    assert chart.locator(".annotation-text", has_text=MARKUP).count()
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
    assert not re.search("(Forecast|Backtest) profit|save rate|a month|n/a", words(page))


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
    assert "Measured" not in page.locator("header .badge, main .badge").all_inner_texts()
    assert not re.search("churn export|n/a", words(page))


def test_an_empty_list_before_any_window_has_closed(browser, edited):
    folder = edited("""
        update risk_scores set action = 'none', contact_rank = null, expected_profit = -1 - risk_decile;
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


def test_there_is_no_report_before_the_first_run(tmp_path):
    with pytest.raises(ChurnError, match="Run `churn score` first"):
        write_report(tmp_path)
