"""Nothing stored is lost, nothing private gets out, and whoever is forgotten is gone."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from postgres import PASSWORD
from projects import churn, edit_config, runtime, score

from churn_pipeline import layout, query, run
from churn_pipeline.project import Project
from churn_pipeline.warehouse.mirror import mirror


def alter(folder, sql):
    (folder / layout.WAREHOUSE).chmod(0o600)
    with duckdb.connect(folder / layout.WAREHOUSE) as db:
        db.execute(sql)


def republish(folder, exits=0):
    """The quickest run that writes a new warehouse."""
    return churn("forget", "nobody", "--project", folder, exits=exits)


def cut_in_half(file):
    file.chmod(0o600)
    os.truncate(file, file.stat().st_size // 2)


def garble(file):
    file.chmod(0o600)
    with file.open("r+b") as content:
        for place in range(20_000, file.stat().st_size, 262_144):
            content.seek(place)
            content.write(b"damage")


def test_a_broken_feed_stops_score_and_check_alike_until_it_is_accepted(live_copy, given_scores):
    crm, calls = live_copy / "data/crm.csv", query("from call_list", live_copy)
    snapshots = set(live_copy.glob("warehouse/snapshots/crm/*"))
    pd.read_csv(crm)[:1000].to_csv(crm, index=False)
    for command in ("check", "score"):
        assert "Source `crm`: it has 1,000 rows, where" in churn(command, "--project", live_copy, exits=2)
    assert query("from call_list", live_copy).equals(calls)
    assert set(live_copy.glob("warehouse/snapshots/crm/*")) == snapshots
    assert "Accepted: Source `crm`" in churn("score", "--accept-changes", "--project", live_copy)
    pd.read_csv(crm)[:500].to_csv(crm, index=False)
    assert "where the last run saw 1,000" in churn("score", "--project", live_copy, exits=2)


def test_results_are_not_measured_on_a_broken_defining_source(live_copy):
    file = live_copy / "data/subscriptions.csv"
    rows = pd.read_csv(file)
    rows.assign(ended_at=rows.ended_at.mask(rows.ended_at.str.startswith("2025-05", na=False))).to_csv(
        file, index=False
    )
    assert "0 endings in 2025-05" in churn("measure", "--project", live_copy, exits=2)


@pytest.mark.parametrize("damage", [Path.unlink, cut_in_half, garble])
def test_a_lost_warehouse_is_noticed_and_the_previous_one_restores_it(live_copy, damage):
    damage(live_copy / layout.WAREHOUSE)
    for command in ("status", "score"):
        assert "churn.previous.duckdb, which lacks only the last run" in churn(command, "--project", live_copy, exits=2)
    (live_copy / layout.WAREHOUSE).unlink(missing_ok=True)
    shutil.copy(live_copy / layout.PREVIOUS, live_copy / layout.WAREHOUSE)
    assert query("from ledger", live_copy).cutoff_date.dt.month.tolist() == [4, 5, 6]


def test_users_own_objects_survive_a_publish_or_stop_it(live_copy):
    alter(
        live_copy,
        """create schema mine; create sequence mine.numbers; create type mood as enum ('sad', 'glad');
        create table mine.notes (id int primary key default nextval('mine.numbers'), mood mood, twice as (2 * id));
        insert into mine.notes (mood) values ('glad');
        create view top as from call_list limit 3; create macro half(x) as x / 2""",
    )
    republish(live_copy)
    assert query(
        "select mood::text, half(twice), (select count(*) from top) from mine.notes", live_copy
    ).values.tolist() == [["glad", 1, 3]]
    alter(live_copy, "alter table lists add column was_reached boolean")
    assert "columns of your own (was_reached)" in republish(live_copy, exits=2)


def test_any_run_keeps_the_cache(live_copy):
    cached = list((live_copy / layout.CACHE).glob("*/*"))
    for path in cached:
        os.utime(path, (0, 0))
    churn("measure", "--project", live_copy)
    assert any(path.parent.name == "rollups" for path in cached) and all(path.exists() for path in cached)


def test_tightened_permissions_stay_and_copies_of_sources_are_private(live_copy):
    outputs = [live_copy / each for each in (layout.WAREHOUSE, layout.REPORT, layout.LATEST_SCORES)]
    for path in outputs:
        path.chmod(0o600)
    (live_copy / layout.CACHE).chmod(0o755)
    churn("measure", "--project", live_copy)
    assert [stat.S_IMODE(path.stat().st_mode) for path in outputs] == [0o400, 0o600, 0o600]
    folders = [live_copy / each for each in (layout.CACHE, layout.SNAPSHOTS, layout.PROFILES)]
    copies = [path for folder in folders for path in [folder, *folder.rglob("*.parquet")]]
    assert len(copies) > 20 and not [
        path for path in [*copies, live_copy / layout.PREVIOUS] if path.stat().st_mode & 0o077
    ]


@pytest.mark.filterwarnings("ignore:Query string argument")
def test_no_password_enters_the_record(live_copy, given_scores):
    sqlite3.connect(live_copy / "zones.db").close()
    url = f"sqlite:///zones.db?password={PASSWORD}"
    region = {"url": url, "query": "select 'north' as region, 'N' as zone", "on": "region"}
    edit_config(live_copy, sources={"crm": {"lookups": {"zones": region}}})
    score(live_copy)
    assert PASSWORD not in query("from runs", live_copy).to_csv() + "".join(
        file.read_text() for file in live_copy.glob("warehouse/profiles/*/*.json")
    )


def test_the_daily_run_repairs_a_database_that_has_fallen_behind(live_copy):
    def daily():
        run.catch_up(Project.open(live_copy), runtime(), datetime(2025, 7, 1, 6, tzinfo=UTC), run.Options())
        return len(query("from runs", live_copy))

    edit_config(live_copy, publish={"url": "sqlite:///company.db", "columns": ["name", "region"]})
    runs = daily()
    with closing(sqlite3.connect(live_copy / "company.db", isolation_level=None)) as company:
        company.execute("delete from call_list where contact_rank > 3")
        assert daily() == runs + 1 == daily()
        calls = company.execute("select customer_id, name from call_list").fetchall()
        [(outcomes, results)] = company.execute(
            "select count(*), (select count(*) from campaign_results) from outcomes"
        )
    assert len(calls) == 125 and all(name == f"Account {int(who[1:])}" for who, name in calls)
    assert (outcomes, results) == (len(query("from outcomes", live_copy)), 3)


def holders(folder, who):
    """The files under `warehouse/` with that text in them, however they are packed."""
    with duckdb.connect() as db:
        for file in (file for file in (folder / layout.OUTPUT).rglob("*") if file.is_file()):
            relations = [f"'{file}'"] if file.suffix == ".parquet" else []
            if file.suffix == ".duckdb":
                db.execute(f"detach database if exists held; attach '{file}' as held (read_only)")
                relations = [f"held.{name}" for (name,) in db.sql("select table_name from duckdb_tables()").fetchall()]
            searches = (f"from {rows} own where contains(own::text, '{who}') limit 1" for rows in relations)
            if who.encode() in file.read_bytes() or any(db.execute(sql).fetchall() for sql in searches):
                yield file


def test_a_forgotten_customer_is_gone_for_good_and_past_totals_stay(live_copy):
    edit_config(live_copy, publish={"url": "sqlite:///company.db"})
    mirror(Project.open(live_copy))
    who = query("from call_list semi join list_outcomes using (customer_id)", live_copy).customer_id[0]
    alter(live_copy, f"create table mine as from (values ('{who}'), ('other')) as rows (customer_id)")
    results, performance = query("from campaign_results", live_copy), query("from performance", live_copy)
    assert {"cache", "snapshots", "churn.duckdb"} < {step for file in holders(live_copy, who) for step in file.parts}

    assert "No table held C0." in churn("forget", who, "C0", "--project", live_copy)
    assert not list(holders(live_copy, who)) and query("from mine", live_copy).customer_id.tolist() == ["other"]
    with closing(sqlite3.connect(live_copy / "company.db")) as company:
        assert who not in "".join(company.iterdump())
    assert "1 of those to contact have since been forgotten" in churn("status", "--project", live_copy)
    score(live_copy)
    assert not list(holders(live_copy, who))
    pd.testing.assert_frame_equal(query("from campaign_results", live_copy), results)
    pd.testing.assert_frame_equal(query("from performance", live_copy), performance)
