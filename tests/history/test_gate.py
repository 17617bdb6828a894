"""The gate's verdict on one business's July exports, after a live run in June. Nothing is trained."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from businesses import purchases
from projects import INACTIVITY, edit_config, write_project

from churn_pipeline.demo.business import business_until
from churn_pipeline.errors import BrokenFeed, TooLittleHistory
from churn_pipeline.history import gate
from churn_pipeline.history.history import load_history
from churn_pipeline.project import Project

JUNE, JULY = date(2025, 6, 1), date(2025, 7, 1)
LAST = gate.LastRun("1", JUNE, list)
ROLES = {
    "subs": {"kind": "subscriptions", "start": "started_at", "end": "ended_at", "static": ["plan"]},
    "logins": {"kind": "events", "time": "at"},
    "crm": {"kind": "attributes", "ignore": ["name", "phone", "do_not_contact"]},
}
CONFIG = {
    "churn": {"definition": "subscription", "source": "subs", "window": "1 month"},
    "sources": {name: keys | {"path": f"{name}.parquet", "customer": "customer_id"} for name, keys in ROLES.items()},
    "campaign": {"customer_value": 100, "save_rate": 0.3, "exclude_when": "crm_do_not_contact"},
}


def export(business, folder):
    logins = pd.concat(business.logins.values(), ignore_index=True).rename(columns={"logged_in_at": "at"})
    subs = business.subscriptions()
    crm = business.crm.loc[subs.index].assign(do_not_contact=subs.index % 5 == 0)
    logins["app"] = np.array(["web", "web", "ios", "tv"])[logins.index % 4]
    for name, rows in (("subs", subs), ("logins", logins), ("crm", crm)):
        rows.to_parquet(folder / f"{name}.parquet", index=False)
    return crm


def record(folder, cutoff, run_id, last, excluded):
    history = load_history(Project.open(folder), cutoff)
    scores = f"(select unnest({list(excluded)}::text[]) as customer_id, 'exclude_when: x' as exclusion_reason)"
    gate.record(history.project, gate.judge(history, cutoff, last), run_id, scores)


@pytest.fixture(scope="module")
def after_june(tmp_path_factory):
    folder, business = tmp_path_factory.mktemp("gate"), business_until(JUNE, 1500, seed=0, months=10, months_ahead=1)
    write_project(folder, CONFIG)
    crm = export(business, folder)
    record(folder, JUNE, LAST.id, None, crm.customer_id[crm.do_not_contact])
    shutil.copy(folder / "crm.parquet", folder / "june_crm.parquet")
    business.advance()
    export(business, folder)
    return folder


@pytest.fixture
def folder(after_june, tmp_path):
    return shutil.copytree(after_june, tmp_path / "project")


def edit(folder, name, change):
    change(pd.read_parquet(folder / f"{name}.parquet")).to_parquet(folder / f"{name}.parquet", index=False)


def judged(folder, last=LAST):
    history = load_history(Project.open(folder), JULY)
    return history, gate.judge(history, JULY, last)


def in_june(rows):
    return rows["at"] >= "2025-06-01"


BROKEN = [
    ("crm", lambda rows: rows[:700], "it has 700 rows, where the last run saw 1,"),
    ("crm", lambda rows: rows[rows.index % 8 > 0], "of the customers that it held at the last run are gone"),
    (
        "crm",
        lambda rows: rows.assign(do_not_contact=False),
        "`do_not_contact` is a number other than 0, or true are 0%",
    ),
    ("crm", lambda rows: rows.assign(do_not_contact=rows.index % 5 == 1), "`do_not_contact` has changed for 2"),
    ("crm", lambda rows: rows.drop(columns="region"), "rows with a value in `region` are 0% of all"),
    ("subs", lambda rows: rows[~(rows.ended_at < "2025-05-15")], "rows before 2025-05, where the last run saw"),
    ("subs", lambda rows: rows.assign(ended_at=rows.ended_at.mask(rows.ended_at > "2025-06-01")), "0 endings from"),
    ("logins", lambda rows: rows[~in_june(rows) | (rows.index % 8 < 4)], "rows from 2025-06-01 to 2025-06-30"),
    (
        "logins",
        lambda rows: rows[~rows["at"].between("2025-06-10", "2025-06-14")],
        "0 rows in the 3 days from 2025-06-1",
    ),
    ("logins", lambda rows: rows[rows["at"].dt.month != 3], "rows before 2025-05, where the last run saw"),
    ("logins", lambda rows: rows[~rows["at"].between("2025-05-10", "2025-05-14")], "three days up to 2025-05-12"),
    ("logins", lambda rows: rows[rows["at"] >= "2025-05-01"], "rows before 2025-05"),
    (
        "logins",
        lambda rows: rows[(rows["at"] < "2025-06-25") | (rows.app != "ios")],
        "0 rows whose `app` is ios in the",
    ),
    ("logins", lambda rows: pd.concat([rows, rows[in_june(rows)]]), "rows that repeat no other from 2025-06-01"),
    ("logins", lambda rows: pd.concat([rows, rows]), "(+100%)"),
    ("logins", lambda rows: rows.assign(minutes=rows.minutes.mask(in_june(rows), 0)), "`minutes` is a number other"),
    ("logins", lambda rows: rows.assign(minutes=rows.minutes * (1 + 59 * in_june(rows))), "a typical `minutes`"),
    ("logins", lambda rows: rows.assign(customer_id=rows.customer_id.mask(in_june(rows), "?")), "id is in `subs`"),
]


@pytest.mark.parametrize(("name", "change", "said"), BROKEN, ids=[f"{each[0]}: {each[2]}" for each in BROKEN])
def test_a_broken_feed_is_named_with_what_changed(folder, name, change, said):
    edit(folder, name, change)
    assert said in " ".join(judged(folder)[1].changes[name])


def test_an_export_that_was_not_refreshed_lacks_the_new_customers(folder):
    shutil.copy(folder / "june_crm.parquet", folder / "crm.parquet")
    assert "new customers of `subs` that it holds" in judged(folder)[1].changes["crm"][0]


def test_ids_that_stop_matching_the_record_stop_it_though_a_key_changed_them(folder):
    edit_config(folder, sources={name: {"lowercase_ids": True} for name in ROLES})
    assert "100% of the customers that it held" in judged(folder)[1].changes["subs"][0]


def test_what_healthy_sources_do_stops_nothing(folder):
    assert not judged(folder)[1].changes
    active = pd.read_parquet(folder / "subs.parquet").query("ended_at.isna()").customer_id
    edit(folder, "crm", lambda rows: rows[rows.customer_id.isin(active) | (rows.index % 4 > 0)])
    edit(folder, "logins", lambda rows: rows[rows["at"] >= "2025-01-01"])  # it now keeps six months
    rush = pd.Timedelta(minutes=7)
    edit(
        folder,
        "logins",
        lambda rows: pd.concat([rows, rows[in_june(rows)].assign(at=rows["at"][in_june(rows)] + rush)]),
    )
    assert not judged(folder)[1].changes


def test_a_new_where_is_no_fault_and_a_renamed_source_is_still_watched(folder):
    edit_config(folder, sources={"logins": {"where": "minutes > 10"}, "crm": None, "people": CONFIG["sources"]["crm"]})
    edit_config(folder, campaign={"exclude_when": "people_do_not_contact"})
    edit(folder, "crm", lambda rows: rows[:700])
    verdict = judged(folder)[1]
    assert list(verdict.changes) == ["people"] and "keys of source `logins` have changed" in verdict.notes[0]


def test_a_first_run_is_warned_and_a_record_with_no_profile_still_guards_the_newest_month(folder):
    edit(folder, "logins", lambda rows: rows[~in_june(rows) | (rows.index % 8 < 4)])
    first = judged(folder, None)[1]
    assert not first.changes and "Warning: Source `logins`" in first.notes[0]
    shutil.rmtree(folder / "warehouse/profiles")
    assert list(judged(folder)[1].changes) == ["logins"]


def test_a_change_is_accepted_once_and_a_stall_of_the_defining_source_never(folder):
    edit(folder, "logins", lambda rows: rows[rows["at"] < "2025-06-20"])
    history, verdict = judged(folder)
    with pytest.raises(BrokenFeed, match=r"(?s)`logins` goes quiet after 2025-06-19.*--accept-changes"):
        verdict.enforce(history, is_accepted=False)
    accepted = verdict.enforce(history, is_accepted=True)
    assert not accepted.stalls(JULY) and accepted.notes[-1].startswith("Accepted: Source `logins`")

    edit(folder, "subs", lambda rows: rows[rows.started_at < "2025-06-10"])
    history, verdict = judged(folder)
    with pytest.raises(TooLittleHistory, match="`subs` goes quiet"):
        verdict.enforce(history, is_accepted=True)


@pytest.mark.parametrize(("rule", "said"), [(None, "is gone, and it kept 1"), ("crm_region = 'x'", "no longer reads")])
def test_a_rule_that_loses_its_opt_outs_stops_it_once(folder, rule, said):
    edit_config(folder, campaign={"exclude_when": rule})
    last = gate.LastRun(LAST.id, JUNE, lambda: ["C00001"])
    assert said in judged(folder, last)[1].problems()[0]
    record(folder, JULY, "2", last, [])
    assert not judged(folder, gate.LastRun("2", JULY, list))[1].changes


def test_new_ids_in_a_shop_that_keeps_thirteen_months(tmp_path):
    rows = purchases(size=6000).query("time >= '2023-05-01'")
    rows["customer"] += 1000 * (rows.time >= "2024-05-01")
    project, cutoff = write_project(tmp_path, INACTIVITY, {"orders.csv": rows.to_csv(index=False)}), date(2024, 6, 1)
    verdict = gate.judge(load_history(project, cutoff), cutoff, gate.LastRun("1", date(2024, 5, 1), list))
    assert "0 sampled rows of customers whom it had seen before" in verdict.changes["orders"][0]


def test_an_opt_out_outlives_its_row_until_a_row_lifts_it(folder):
    def vanished(last):
        return judged(folder, last)[1].opt_outs.vanished_ids()

    whole, july = pd.read_parquet(folder / "crm.parquet"), gate.LastRun("2", JULY, list)
    edit(folder, "crm", lambda rows: rows[~rows.customer_id.isin(["C00001", "C00002", "C00006"])])
    assert vanished(LAST) == {"C00001", "C00006"}
    assert vanished(gate.LastRun("no profile", JUNE, lambda: ["C00001", "C00011"])) == {"C00001"}
    record(folder, JULY, july.id, LAST, [])
    assert vanished(july) == {"C00001", "C00006"}
    edit(folder, "crm", lambda _: whole[whole.customer_id != "C00006"].assign(do_not_contact=False))
    assert vanished(july) == {"C00006"}
    edit(
        folder,
        "crm",
        lambda _: whole.assign(do_not_contact=whole.do_not_contact.astype("boolean").mask(whole.index == 0)),
    )
    assert vanished(LAST) == {"C00001"}
