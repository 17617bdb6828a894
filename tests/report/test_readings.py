"""What the panels say, given the figures. No browser is needed."""

import json
from dataclasses import fields, replace
from datetime import date

import pytest

from churn_pipeline import query
from churn_pipeline.report import backtest, decision, drivers, health, results, words
from churn_pipeline.report.facts import column, read_facts
from churn_pipeline.report.page import SECTIONS
from churn_pipeline.report.panel import Basis


@pytest.fixture(scope="module")
def facts(live_project):
    return read_facts(live_project)


def changed(facts, name, **values):
    old = getattr(facts, name)
    return replace(facts, **{name: old | values if isinstance(old, dict) else [row | values for row in old]})


def test_the_profit_curve_marks_the_real_list_and_the_best_one(facts, live_project):
    [panel] = decision.profit_by_list_size(facts)
    curve, cut, *_ = panel.figure["data"]
    profits = query("from latest_risk_scores where action in ('contact', 'none')", live_project).expected_profit

    assert cut["x"] == [facts.cutoff["contact_count"]]
    assert cut["y"] == [pytest.approx(facts.cutoff["expected_profit"])]
    assert max(curve["y"]) == pytest.approx(profits[profits > 0].sum())
    assert curve["y"][-1] < max(curve["y"])


def test_a_large_base_is_summed_up_in_a_few_points(edited):
    folder = edited("""
        delete from risk_scores;
        insert into risk_scores (cutoff_date, action, expected_profit)
        select cutoff_date, if(place <= 1234, 'contact', 'none'), 10000.5 - place
        from current_cutoff, range(1, 50000) as places(place)
    """)
    curve = {row["list_size"]: row["profit"] for row in read_facts(folder).profit_curve}

    assert len(curve) < 210
    assert curve[1234] == sum(10000.5 - place for place in range(1, 1235))
    assert max(curve, key=curve.get) == 10000


@pytest.mark.parametrize(
    ("listed", "reading"),
    [
        (0, "stop the list at 0, for a forecast profit of 0, and another 2 contacts would add 130."),
        (1, "stop the list at 1, for a forecast profit of 100, and another 1 contact would add 30."),
        (2, "peaks at 130 with this list of 2"),
    ],
)
def test_the_reading_says_what_limits_cost(facts, listed, reading):
    curve = [{"list_size": size, "profit": profit} for size, profit in enumerate([100, 130, 90], 1)]
    [panel] = decision.profit_by_list_size(replace(changed(facts, "cutoff", contact_count=listed), profit_curve=curve))
    assert reading in panel.reading


def test_saving_nobody_loses_the_whole_cost(facts):
    [panel] = decision.profit_by_save_rate(facts)
    assert panel.figure["data"][0]["y"][0] == pytest.approx(-facts.cutoff["expected_cost"])
    assert words.percent(facts.cutoff["break_even_save_rate"]) in panel.reading


def test_a_measured_save_rate_still_gives_a_forecast(facts):
    profit = decision.tiles(changed(facts, "cutoff", save_rate_is_measured=True))[1]
    assert (profit.basis, profit.detail) == (Basis.FORECAST, "at the measured save rate of 30%")


def test_a_model_no_better_than_chance_is_flagged_at_the_top(facts):
    assert decision.warnings(changed(facts, "model", beats_chance=True)) == []
    assert "no better than chance" in decision.warnings(changed(facts, "model", beats_chance=False))[0]


def test_a_plain_rule_that_wins_is_named(facts):
    board = [row | {"profit": 900 if row["candidate"] == "longest idle" else 500} for row in facts.leaderboard]
    [panel] = backtest.against_plain_rules(replace(facts, leaderboard=board))
    assert "500 from one list, no better than the 900 of the best plain rule, “longest idle”" in panel.reading


def test_accuracy_stands_beside_nobody_churns(facts):
    [panel] = backtest.leaderboard(changed(facts, "leaderboard", accuracy=0.94, accuracy_if_nobody_churns=0.938))
    assert "94.0% of customers right, against 93.8% for just saying “nobody churns”" in panel.reading


@pytest.mark.parametrize(
    ("estimate", "low", "high", "reading"),
    [
        (500, 100, 900, "paid off, earning about 500 after costs (95% interval 100 to 900)"),
        (-500, -900, -100, "lost about 500 after costs"),
        (500, -100, 1100, "not yet clear whether past lists paid off"),
    ],
)
def test_earnings_are_claimed_only_when_the_interval_allows(facts, estimate, low, high, reading):
    facts = changed(facts, "campaigns", net_earnings=estimate, net_earnings_low=low, net_earnings_high=high)
    facts = changed(facts, "campaigns", is_too_small=False)
    [panel] = results.net_earnings(facts)
    bars = panel.figure["data"][0]["error_x"]
    assert reading in panel.reading and reading in results.so_far(facts)
    assert (bars["arrayminus"][0], bars["array"][0]) == (estimate - low, high - estimate)


def test_lists_without_controls_say_what_is_missing(facts):
    month = facts.campaigns[-1] | {"control_count": 0, "verdict": "Nothing to compare."}
    panels = results.SECTION.panels(replace(facts, campaigns=[month]))
    assert panels[-1].reading == "Nothing to compare."
    assert not {"Customers saved", "Net earnings"} & {panel.title for panel in panels}


def test_backfilled_months_are_never_labelled_measured(facts):
    first = facts.performance[0]
    mixed = [first | {"cutoff_date": date(2020, 1, 1), "backfilled": True}, first]
    [panel] = results.ranking_by_month(replace(facts, performance=mixed))
    assert panel.basis is None
    assert column(panel.figure["data"], "name")[:2] == ["Backfilled", "Live"]
    [panel] = results.ranking_by_month(replace(facts, performance=mixed[:1]))
    assert panel.basis is Basis.BACKTEST


def test_a_tiny_segment_does_not_make_the_reading(facts):
    segments = [
        {"label": "plan", "segment": name, "customer_share": share, "churn_rate": rate}
        for name, share, rate in [("basic", 0.6, 0.2), ("plus", 0.399, 0.05), ("trial", 0.001, 1.0)]
    ]
    [panel] = drivers.churn_by_segment(replace(facts, segments=segments))
    assert panel.reading == "Churn runs from 5.0% in the group “plus” up to 20% in the group “basic”."


def test_a_source_that_dried_up_is_named(facts):
    sources = [row | {"rows_last_month": 0} if row["source"] == "logins" else row for row in facts.sources]
    [panel] = health.sources(replace(facts, sources=sources))
    assert "“logins”, down 100%" in panel.reading


@pytest.mark.parametrize("value", [None, 0.0])
def test_any_one_figure_may_be_unknown_or_zero(facts, value):
    for name in {field.name for field in fields(facts)} - {"profit_curve"}:
        rows = getattr(facts, name)
        first = rows if isinstance(rows, dict) else rows[0]
        for figure in [key for key, known in first.items() if isinstance(known, float)]:
            partial = changed(facts, name, **{figure: value})
            assert decision.tiles(partial)
            for panel in [panel for section in SECTIONS for panel in section.panels(partial)]:
                assert "n/a" not in panel.reading, (name, figure)
                assert "null" not in json.dumps(panel.figure or {}, allow_nan=False), (name, figure)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (words.money(-1234.6), "−1,235"),
        (words.money(0.42), "0.42"),
        (words.number(-0.2), "0"),
        (words.percent(0.004), "0.4%"),
        (words.percent(0.0996), "10%"),
        (words.counted(1.2, "leaver"), "1 leaver"),
        (words.month(date(2025, 3, 15)), "15 Mar 2025"),
        (words.days(date(2025, 3, 1), date(2025, 3, 31)), "1 to 31 March 2025"),
        (words.days(date(2025, 3, 1), date(2025, 5, 31)), "1 March to 31 May 2025"),
        (words.days(date(2025, 12, 1), date(2026, 2, 28)), "1 December 2025 to 28 February 2026"),
    ],
)
def test_numbers_and_dates(written, expected):
    assert written == expected
