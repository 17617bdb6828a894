"""What the panels say, given the figures. No browser is needed."""

import json
import re
from dataclasses import fields, replace
from datetime import UTC, date, datetime

import pytest

from churn_pipeline.report import backtest, decision, drivers, health, offers, results, words
from churn_pipeline.report.facts import column, read_facts
from churn_pipeline.report.page import SECTIONS
from churn_pipeline.report.panel import Basis
from churn_pipeline.report.planner import read_planner
from churn_pipeline.warehouse.read import open_warehouse
from churn_pipeline.warehouse.record import read_ledger
from churn_pipeline.warehouse.summary import of_cutoff


def read(folder):
    with open_warehouse(folder) as db:
        facts = read_facts(db)
        return facts, read_planner(db, facts, read_ledger(folder, datetime.now(UTC)))


@pytest.fixture(scope="module")
def facts(live_project):
    return read(live_project)[0]


def changed(facts, name, **values):
    old = getattr(facts, name)
    return replace(facts, **{name: old | values if isinstance(old, dict) else [row | values for row in old]})


def test_the_profit_curve_passes_through_the_list_and_falls_after_its_peak(live_project):
    facts, planner = read(live_project)
    [panel] = decision.profit_by_list_size(facts, planner.profit_curve)
    curve, listed, *_ = panel.figure["data"]
    profits, size = dict(zip(curve["x"], curve["y"], strict=True)), facts.cutoff["contact_count"]

    assert listed["x"] == [size]
    assert listed["y"] == [pytest.approx(facts.cutoff["expected_profit"])] == [pytest.approx(profits[size])]
    assert curve["y"][-1] < max(curve["y"])


def test_a_large_base_is_summed_up_in_a_few_points(edited):
    folder = edited("""
        delete from risk_scores;
        update cutoffs set contact_count = 1234;
        update runs
        set config = '{"campaign": {"save_rate": 1, "control_share": 0, "contact_cost": 9, "offer_cost": 0}}';
        insert into risk_scores by name
        select cutoff_date, place as risk_rank, 'none' as action, 1 as churn_probability, 1 as churn_reduction,
            10009.5 - place as customer_value
        from current_cutoff, range(1, 50000) as places(place)
    """)
    curve = {row["list_size"]: row["profit"] for row in read(folder)[1].profit_curve}

    assert len(curve) < 210
    assert curve[1234] == sum(10000.5 - place for place in range(1, 1235))
    assert max(curve, key=curve.get) == 10000


@pytest.mark.parametrize(
    ("listed", "reading"),
    [
        (0, "Your limits stop the list at 0, for a forecast profit of 0,"),
        (1, "Your limits stop the list at 1, for a forecast profit of 100,"),
        (2, "This list of 2 is forecast to earn 130, and no further contact"),
    ],
)
def test_the_reading_says_what_limits_cost(facts, listed, reading):
    curve = [{"list_size": size, "profit": profit} for size, profit in enumerate([100, 130, 90], 1)]
    facts = changed(facts, "cutoff", contact_count=listed, expected_profit=[0, 100, 130][listed])
    [panel] = decision.profit_by_list_size(facts, curve)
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


@pytest.mark.parametrize(("error", "reading"), [(100, "900 from one list, clearly"), (300, "not clearly ahead of")])
def test_a_lead_is_claimed_only_beyond_chance(facts, error, reading):
    board = [row | {"profit": 900 if row["is_winner"] else 500, "lead_error": error} for row in facts.leaderboard]
    board = [row | {"profit": 800} if row["candidate"] == "random" else row for row in board]
    [panel] = backtest.against_plain_rules(replace(facts, leaderboard=board))
    assert reading in panel.reading and "the 500 of the best plain rule" in panel.reading


def test_the_gap_between_backtest_and_forecast_names_the_controls(facts):
    [panel] = backtest.against_forecast(facts)
    assert "holds nobody back as a control" in panel.reading
    assert ["Held back as controls", "0", str(facts.cutoff["control_count"])] in panel.table.rows


def test_pooled_earnings_are_the_sum_of_their_months(facts):
    pooled, *months = facts.campaigns
    assert len(months) > 1 and pooled["net_earnings"] == pytest.approx(sum(column(months, "net_earnings")))


def test_the_top_gives_the_measured_rate_beside_break_even_and_the_awaited_list(facts):
    facts = changed(facts, "campaigns", is_too_small=False, save_rate=0.31, save_rate_low=0.1, save_rate_high=0.5)
    said = results.so_far(changed(facts, "cutoff", break_even_save_rate=0.14))
    assert "a save rate of 31% (10% to 50%), where this list needs 14% to break even" in said
    assert "The list of Jun 2025 awaits its result, which needs data up to 7 July 2025." in said


def test_a_share_of_leavers_has_an_interval_or_is_not_shown(facts):
    facts = changed(changed(facts, "lift", cumulative_capture=0.77), "model", validation_stayer_count=900)
    tile = decision.leavers_reached(changed(facts, "model", validation_churner_count=100))
    assert (tile.figure, tile.detail) == ("77%", "by the riskiest tenth (95% interval 68% to 84%)")

    few = changed(facts, "model", validation_churner_count=9)
    assert decision.leavers_reached(few).figure == "Too few to tell"
    assert [panel.title for section in SECTIONS[2:4] for panel in section.panels(few)] == ["Too few to tell"]


def test_the_summary_gives_intervals_or_no_figures_and_the_currency(edited):
    def summary(leavers):
        folder = edited(f"""
            update models set validation_churner_count = {leavers};
            update lift set cumulative_capture = 0.77;
            update runs set config = '{{"currency": "EUR"}}';
        """)
        return str(of_cutoff(folder, date(2025, 7, 1)))

    assert "reached 77% of the leavers (95% interval 68% to 84%)" in summary(100)
    said = summary(9)
    assert "too few to say" in said and "77%" not in said and "AUC" not in said
    assert re.search(r"Forecast profit [\d,]+ EUR,", said)


def test_a_response_is_claimed_only_where_its_interval_supports_it(facts):
    rows = [
        ("call", None, 0.2, -0.01, 0.4),
        ("call", "plan is pro", 0.5, 0.2, 0.8),
        ("call", "plan is pro and age is above 40", 0.6, 0.2, 1),
        ("call", "plan is basic", 0.9, -0.1, 1),
        ("call", "autopay is yes", -0.4, -0.7, -0.1),
        ("gift", "autopay is yes", -0.4, -0.7, -0.1),
        ("gift", "age is at most 20", -0.3, -0.5, -0.1),
    ]
    names = ["offer", "segment", "save_rate", "save_rate_low", "save_rate_high"]
    tested = [dict(zip(names, row, strict=True), contact_count=9, control_count=9) for row in rows]
    [panel] = offers.who_responds(replace(facts, responses=tested))
    assert panel.findings == [
        "“call” works where plan is pro: it keeps 50% of those who would have left.",
        "Leave customers alone where autopay is yes: more of them left when contacted.",
        "Do not offer “gift” where age is at most 20: more of them left with it.",
    ]
    [panel] = offers.who_responds(replace(facts, responses=tested[:1]))
    assert not panel.findings and "do not show" in panel.reading


def test_an_offer_has_paid_off_only_where_its_interval_says_so(facts):
    result = facts.pooled | {"is_too_small": False, "net_earnings": 50, "net_earnings_high": 99}
    rows = [result | {"offer": "call", "net_earnings_low": 1}, result | {"offer": "gift", "net_earnings_low": -1}]
    [panel] = offers.results_by_offer(replace(facts, offer_results=rows))
    assert panel.reading == "On your own lists, “call” has paid off."


@pytest.mark.parametrize(("currency", "written"), [("€", "−\u2060€1,235"), ("CHF", "−1,235 CHF"), (None, "−1,235")])
def test_a_symbol_comes_before_an_amount_and_a_code_after_it(currency, written):
    with words.amounts_in(currency):
        assert words.money(-1234.6) == written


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
    for name in {field.name for field in fields(facts)} - {"config"}:
        if not (rows := getattr(facts, name)):
            continue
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
