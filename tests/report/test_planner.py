"""The planner, driven in a browser, against the lists that its lines of churn.toml really give."""

import json
import re
import tomllib
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest
from projects import edit_config, overlay, score, write_project

from churn_pipeline import layout, query
from churn_pipeline.campaign.allocation import Options, Policy, Predictions, make_list
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import Campaign
from churn_pipeline.report.page import write_report
from churn_pipeline.scoring.offers import ListedOffers

CUTOFF = date(2025, 7, 1)
GIFT = 'a "gift" </script>'
ONE_OFFER = {"customer_value": "12 * price", "save_rate": 0.3, "contact_cost": 5, "offer_cost": 20, "budget": 9000}
OFFERS = {
    "customer_value": "12 * price",
    "save_rate": 0.3,
    "budget": 9000,
    "contact_cost": 2,
    "offer_cost": "0.8 * price -- a month's worth",
    "offers": {GIFT: {"offer_paid": "if_stays"}, "call": {"contact_cost": 14, "offer_cost": 0, "max_contacts": 150}},
}
MEASURED = {"save_rate": "measured", "assumed_save_rate": 0.3, "control_share": 0.2}
OWNERS = {"owner": "manager", "max_contacts_per_owner": 15}


def type_in(page, **values):
    """All at once, so that the planner makes one list. Of several fields of one name, the first is meant."""
    page.evaluate(
        """values => Object.entries(values).forEach(([key, value]) => {
            const input = document.querySelector(`input[name=${key}]`);
            input.value = value;
            input.dispatchEvent(new Event("input", { bubbles: true }));
        })""",
        values,
    )


def shown(page):
    page.wait_for_function("() => document.querySelector('.planner').ariaBusy !== 'true'", polling=50)
    texts = page.locator("[data-part=contacts], [data-part=cost], [data-part=profit]").all_text_contents()
    return [float(text.replace(",", "").replace("−", "-")) for text in texts]


def pasted(page, config):
    """The config with the planner's lines in it."""
    lines = page.locator("[data-part=toml]").text_content()
    changes = tomllib.loads(re.sub(r"# remove the line that sets (\w+)", r'\1 = "gone"', lines))
    return overlay(config, json.loads(json.dumps(changes).replace('"gone"', "null")))


def listed(terms, size, owner_count):
    """What a run makes of these terms, given scores that do not depend on them."""
    campaign, random = Campaign(**terms), np.random.default_rng(0)
    risk, price = -np.sort(-random.beta(1, 8, size)), random.lognormal(3.5, 0.8, size)
    owners, offers = pd.Series(random.integers(0, owner_count, size)).astype("str"), campaign.all_offers.values()
    effects, is_eligible = random.normal(0.25, 0.2, (size, len(offers))), random.random((size, len(offers))) < 0.9
    is_eligible[:, 0] = True
    rates = [SaveRate(each.assumed_save_rate, each.assumed_save_rate) for each in offers]
    if campaign.save_rate == "measured":
        rates = [SaveRate(0.25, each.assumed_save_rate, 0.1) for each in offers]
    else:
        effects = np.array([each.value for each in rates])

    def costs(key):
        customers = pd.DataFrame({"price": price})
        sql = (f"select ({getattr(each, key)}\n)::double from customers" for each in offers)
        return np.hstack([duckdb.query_df(customers, "customers", each).df().to_numpy() for each in sql])

    options = Options(risk[:, None] * effects, costs("contact_cost"), costs("offer_cost"), is_eligible)
    ids = "id" + pd.Series(range(size)).astype("str")
    everyone, policy = (
        Predictions(ids, risk, 12 * price, random.random(size) < 0.05, options, owners),
        Policy(campaign, rates),
    )
    held = Ledger().assignments.set_index("customer_id")
    return ListedOffers.of(everyone, policy, make_list(everyone, policy, CUTOFF, held))


def published(folder, offers):
    """Puts the list into the warehouse, in place of the current one."""
    everyone, made = offers.predictions, offers.allocation
    actions = np.where(everyone.is_excluded, "excluded", "none").astype(object)
    actions[made.contacts], actions[made.controls] = "contact", "control"
    scores = {"customer_id": everyone.customer_id, "churn_probability": everyone.risk, "action": actions}
    scores |= {"customer_value": everyone.value, "owner": everyone.owner, "risk_rank": range(len(actions))}
    totals = offers.totals() | {"contact_count": len(made.contacts), "control_count": len(made.controls)}
    with duckdb.connect(folder / layout.WAREHOUSE) as db:
        db.execute("delete from risk_scores; delete from lists")
        for name, rows in (
            {"risk_scores": pd.DataFrame(scores | offers.columns())} | offers.tables() | offers.by_customer()
        ).items():
            db.from_df(rows.assign(cutoff_date=CUTOFF)).query("given", f"insert into {name} by name from given")
        db.execute(f"update cutoffs set {', '.join(f'{key} = ${key}' for key in totals)}", totals)
        campaign = offers.policy.campaign.model_dump_json(exclude_none=True)
        db.execute("update runs set config = json_object('campaign', ?::json)", [campaign])
    return write_report(folder)


CHANGES = [
    {"budget": 4000},
    {"offer_cost": 2},
    {"max_contacts": 120, "budget": 2500},
    {"budget": 400, "max_contacts": ""},
    {"budget": "", "contact_cost": 9.5},
    {"save_rate": 12, "budget": 60_000},
    {"contact_cost": 700},
]


@pytest.mark.parametrize(
    ("terms", "size", "owner_count"),
    [
        (ONE_OFFER | {"control_share": 0.25, "offer_paid": "if_stays"}, 3000, 1),
        (OFFERS | OWNERS, 3000, 12),
        (OFFERS | OWNERS | MEASURED, 3000, 30),
        (OFFERS | MEASURED, 40_000, 1),
    ],
    ids=["controls", "offers and owners", "measured", "sampled"],
)
def test_it_agrees_with_the_allocation(browser, edited, terms, size, owner_count):
    report = published(edited("select 1"), listed(terms, size, owner_count))
    page = browser.open(report, on_desktop=True)
    assert page.locator("[data-part=gap]").text_content() == ""
    assert not re.search(r"\bid\d+", page.locator(".planner").evaluate("form => form.outerHTML"))
    assert len(page.locator(".planner").get_attribute("data-planner")) < 1_500_000

    for change in CHANGES if size < 10_000 else CHANGES[:1] + CHANGES[3:6]:
        type_in(page, **change)
        contacts, cost, profit = shown(page)
        rerun = listed(pasted(page, {"campaign": terms})["campaign"], size, owner_count)
        totals = rerun.totals()
        assert profit == pytest.approx(totals["expected_profit"], rel=0.01, abs=1), change
        # Short lists of equal profit can differ by a customer or two.
        assert contacts == pytest.approx(len(rerun.allocation.contacts), rel=0.01, abs=2), change
        assert cost == pytest.approx(totals["expected_cost"], rel=0.01, abs=30), change
    assert browser.problems == []


def test_it_tops_a_short_list_up_with_a_test_as_a_run_does(browser, edited):
    terms = ONE_OFFER | MEASURED | {"assumed_save_rate": 1, "budget": 90_000}
    page = browser.open(published(edited("select 1"), listed(terms, 3000, 1)))
    type_in(page, offer_cost=200)
    figures, rerun = shown(page), listed(terms | {"offer_cost": 200}, 3000, 1)

    assert rerun.allocation.test_count and "a test" in page.locator("[data-part=binding]").inner_text()
    expected = [len(rerun.allocation.contacts), rerun.totals()["expected_cost"], rerun.totals()["expected_profit"]]
    assert figures == pytest.approx(expected, abs=1)


def test_its_lines_give_a_real_run_the_same_list(browser, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"price": random.integers(20, 90, 600), "region": random.choice(list("NESW"), 600)})
    rows["left"] = random.random(600) < np.where(rows.region == "N", 0.4, 0.2)
    offers = {"discount": {"offer_cost": "0.5 * crm_price", "offer_paid": "if_stays"}, "call": {"max_contacts": 30}}
    campaign = {"customer_value": "12 * crm_price", "save_rate": 0.3, "offer_cost": 20, "control_share": 0.2}
    config = {
        "churn": {"definition": "labelled", "source": "crm", "label": "left"},
        "sources": {"crm": {"kind": "attributes", "path": "crm.csv", "customer": "id"}},
        "campaign": campaign | {"owner": "crm_region", "max_contacts_per_owner": 25, "offers": offers},
        "model": {"select_by": "log_loss"},  # so that other terms choose no other model
    }
    write_project(tmp_path, config, {"crm.csv": rows.to_csv(index_label="id")})
    score(tmp_path)
    page = browser.open(tmp_path / layout.REPORT)
    assert page.locator("[data-part=gap]").text_content() == ""
    assert "each owner's number" in page.locator("[data-part=binding]").inner_text()
    by_owner = page.locator(".panel:has(h3:text-is('The list by owner')) [data-heading=Contacts]")
    assert max(map(int, by_owner.all_inner_texts())) == 25

    page.locator("input[name=budget]").first.focus()
    page.keyboard.type("1000")
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowUp")  # the discount costs double
    figures = shown(page)
    assert "the budget" in page.locator("[data-part=binding]").inner_text()
    changed = pasted(page, {})
    assert changed["campaign"] == {"budget": 1000, "offers": {"discount": {"offer_cost": "2 * (0.5 * crm_price)"}}}
    edit_config(tmp_path, **changed)
    score(tmp_path)
    real = query("select contact_count, expected_cost, expected_profit from current_cutoff", tmp_path).iloc[0]
    assert figures == pytest.approx(list(real), rel=0.01)


def test_scenarios_fill_the_fields_and_wrong_entries_show_no_figures(browser, edited):
    page = browser.open(write_report(edited("select 1")))
    listed_now = shown(page)
    assert page.locator("[data-part=gap]").text_content() == ""
    row = page.locator("[data-part=scenarios] tr", has_text="Offers cost double")
    row.locator("button").press("Enter")
    assert page.locator("[data-part=toml]").inner_text() == "[campaign]\noffer_cost = 50"
    assert f"{shown(page)[2]:,.0f}" == row.locator("[data-heading=Profit]").inner_text() and shown(page) != listed_now

    for key, wrong in (("save_rate", 130), ("budget", -1), ("offer_cost", ""), ("max_contacts", 1.5)):
        page.locator("[data-part=scenarios] button").first.click()
        assert shown(page) == listed_now
        type_in(page, **{key: wrong})
        page.locator(".planner:not([aria-busy=true])").wait_for()
        assert page.locator("[data-part=profit]").inner_text() == "–"
        assert page.locator("[data-part=paste]").is_hidden()


def test_a_planner_that_cannot_repeat_the_run_says_so(browser, edited):
    page = browser.open(write_report(edited("update cutoffs set expected_profit = 1.05 * expected_profit")))
    assert "take its figures as rough" in page.locator("[data-part=gap]").inner_text()
