"""Who is kept off the list, and what a customer's value may rest on."""

import re
import tomllib
from datetime import UTC, date, datetime

import pandas as pd
import pytest
from businesses import members
from projects import INACTIVITY, SUBSCRIPTION, edit_config, score, write_project

from churn_pipeline import query, training_table
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.definition import definition_of
from churn_pipeline.history.history import load_history

MARCH = date(2024, 3, 1)
CAMPAIGN = {"customer_value": 500, "save_rate": 0.3, "max_contacts": 100}


def already_decided(history, cutoff):
    return definition_of(history, cutoff).already_decided(cutoff)


def test_a_late_run_lists_nobody_who_has_left_and_keeps_its_scores(tmp_path):
    rows = members()
    write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows.to_csv(index=False)}, campaign=CAMPAIGN)
    score(tmp_path, MARCH)
    replay = query("from latest_risk_scores", tmp_path)
    score(tmp_path, MARCH, now=datetime(2024, 3, 20, tzinfo=UTC))
    late = query("from latest_risk_scores", tmp_path)
    has_left = rows.set_index("customer").end[late.customer_id].to_numpy() < pd.Timestamp("2024-03-12")
    assert (replay.action[has_left] == "contact").any() and set(late.action[has_left]) == {"excluded"}
    assert (late.action == "contact").sum() == 100 and late.churn_probability.equals(replay.churn_probability)


def test_a_prepaid_renewal_may_be_late(tmp_path):
    rows = "customer,start,end\nA,2024-02-02,2024-03-02\nB,2024-02-08,2024-03-08\nC,2024-03-12,2024-04-12\n"
    rows += "staff,2023-01-01,\n"
    history = load_history(write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows}), date(2024, 3, 20))
    assert already_decided(history, MARCH).to_dict() == {"A": "already left on 2024-03-02"}


def test_a_shopper_who_has_ordered_again_needs_no_call(tmp_path):
    rows = "customer,time,amount\nA,2024-03-02,5\nB,2024-02-08,5\nB,2024-03-03,-5\nB,2024-03-09,5\n"
    project = write_project(tmp_path, INACTIVITY, {"orders.csv": rows}, churn={"counts_when": "amount > 0"})
    decided = already_decided(load_history(project, date(2024, 3, 5)), MARCH)
    assert decided.to_dict() == {"A": "already active again on 2024-03-02"}


def unit_problems(project, *used):
    return list(mixed_units(load_history(project, date.max), MARCH, list(used)))


def test_a_value_in_several_currencies_is_refused_with_a_fix_that_works(tmp_path):
    rows = "A,2024-01-01,,30,2,USD\nB,2024-01-01,,30,2,usd\nC,2024-01-01,,3000,2,jpy\nD,2024-01-01,,30,1,\n"
    files = {"subs.csv": f"customer,start,end,Amount,Seats,Currency\n{rows}"}
    project = write_project(tmp_path, SUBSCRIPTION, files, sources={"subs": {"static": ["Amount", "Seats"]}})
    assert unit_problems(project, "subs_seats") == unit_problems(project, "subs_amount", "subs_currency") == []
    [problem] = unit_problems(project, "subs_amount_sum_live")
    fix = tomllib.loads(re.search(r"derive.*'''", problem)[0].replace("RATE", "0.01"))
    project = edit_config(tmp_path, sources={"subs": fix | {"static": ["converted"]}})
    assert unit_problems(project, "subs_converted_sum_live") == []
    assert training_table(MARCH, tmp_path).subs_converted.tolist() == pytest.approx([30] * 4)
    (tmp_path / "subs.csv").write_text(files["subs.csv"] + "E,2024-01-01,,9,1,eur\n")
    with pytest.raises(ChurnError, match="a new Currency"):
        training_table(MARCH, tmp_path)


def test_so_is_one_that_is_for_a_month_here_and_a_year_there(tmp_path):
    rows = "customer,start,end,price,interval\nA,2024-01-01,,30,month\nB,2024-01-01,,{},Year\n"
    for yearly, problems in ((25, 0), (300, 1)):
        project = write_project(tmp_path, SUBSCRIPTION, {"subs.csv": rows.format(yearly)})
        found = unit_problems(project, "subs_price")
        assert len(found) == problems
    assert "when 'year' then 12" in found[0]


def test_one_opt_out_among_an_accounts_contacts_is_enough(tmp_path):
    rows = members()
    people = pd.concat([rows[["customer"]][::2].assign(stop=True), rows[["customer"]].assign(stop=False)])
    files = {"subs.csv": rows.to_csv(index=False), "crm.csv": people.to_csv(index=False)}
    sources = {"crm": {"kind": "attributes", "path": "crm.csv", "customer": "customer"}}
    write_project(tmp_path, SUBSCRIPTION, files, sources=sources, campaign=CAMPAIGN | {"exclude_when": "crm_stop"})
    score(tmp_path, MARCH)
    scores = query("from latest_risk_scores", tmp_path)
    assert ((scores.action == "excluded") == scores.customer_id.isin(rows.customer[::2])).all()


def test_a_value_from_a_column_with_no_past_names_the_fix(tmp_path):
    project = write_project(tmp_path, SUBSCRIPTION, {"subs.csv": members().assign(price=9).to_csv(index=False)})
    edit_config(project.folder, campaign={"customer_value": "12 * subs_price", "save_rate": 0.3})
    with pytest.raises(ChurnError, match=r'add "price" to `static` under \[sources.subs\]'):
        score(tmp_path)


def test_so_is_one_with_several_currency_signs(tmp_path):
    files = {"orders.csv": "customer,time,paid\nA,2024-01-01,$30\nB,2024-01-01,¥3000\n"}
    [problem] = unit_problems(write_project(tmp_path, INACTIVITY, files), "orders_paid_sum_all")
    assert "mixes $ and ¥" in problem
