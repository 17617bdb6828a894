"""The times in docs/benchmarks.md. Run it on an idle Linux machine, with the `test` extra installed.

A name such as `places` or `places:csv` selects all that start with it. With no name, all run but those under `extra`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from datetime import date
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import fsspec
import inputs
import pandas as pd
import psutil
import psycopg
from distributed import LocalCluster
from inputs import FIRST, KNOWN_UNTIL, NEXT
from sklearn.metrics import roc_auc_score

from churn_pipeline import query
from churn_pipeline.demo.business import business_until

HERE = Path(__file__).resolve().parent
WORK, CHURN = HERE / ".work", Path(sys.executable).with_name("churn")
sys.path.append(str(HERE.parent / "tests"))  # for their servers


class Sizes(NamedTuple):
    customers: tuple[int, ...]  # small, medium and large
    rows: tuple[int, ...]  # small and large
    database_rows: int


FULL = Sizes((10_000, 100_000, 1_000_000), (10_000, 1_000_000), 20_000_000)
TINY = Sizes((2_000,), (5_000,), 250_000)
SHEET_ROWS = 100_000  # more take minutes to write
servers = ExitStack()


class Failed(Exception):
    pass


def timed(label: str, *command: object, **environment: str) -> None:
    """Prints wall time, CPU time and the peak memory of the largest process."""
    environment = os.environ | {"PREFECT_HOME": str(WORK / "prefect")} | environment
    with tempfile.NamedTemporaryFile("r") as usage:
        measured = ["/usr/bin/time", "-f", "%U %S %M", "-o", usage.name, *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(measured, env=environment, cwd=WORK, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise Failed(f"{label} failed:\n{done.stdout}{done.stderr}")
        user, system, kilobytes = map(float, usage.read().split())
    print(f"{label:<52}{seconds:8.2f} s{user + system:8.2f} CPU s{kilobytes / 2**20:6.2f} GB", flush=True)


def churn(label: str, project: Path, *arguments: object, **environment: str) -> None:
    timed(label, CHURN, *arguments, "--project", project, **environment)


def emptied(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir()
    return WORK / name


def history_of(customers: int) -> Path:
    folder = WORK / f"history-{customers}"
    if not (folder / "subscriptions.parquet").exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:  # which frees its memory afterwards
            elsewhere.submit(inputs.simulate, emptied(folder.name), customers).result()
    return folder


def fresh_project(customers: int, name: str = "fresh", **settings: object) -> Path:
    project = emptied(f"{name}-{customers}")
    inputs.export(history_of(customers), project, FIRST, **settings)
    return project


def print_auc(customers: int, scores: pd.DataFrame) -> None:
    ends = pd.read_parquet(history_of(customers) / "subscriptions.parquet").set_index("customer_id").ended_at
    churned = ends[scores.index] < pd.Timestamp(KNOWN_UNTIL)
    print(f"    AUC {roc_auc_score(churned, scores.churn_probability):.4f} on {len(scores):,} customers")


def print_steps(project: Path) -> None:
    for steps in query("select step_seconds from runs order by run_id", project).step_seconds:
        print(f"    {steps}")


# Monthly runs


@cache
def two_months(customers: int, name: str = "alone", **environment: str) -> Path:
    project = fresh_project(customers, name)
    churn(f"{customers:,}: first run, {name}", project, "score", **environment)
    inputs.export(history_of(customers), project, NEXT)
    churn(f"{customers:,}: next month, {name}", project, "score", **environment)
    print_auc(customers, query("from latest_risk_scores", project).set_index("customer_id"))
    print_steps(project)
    return project


def script(customers: int) -> None:
    project = two_months(customers)
    timed(f"{customers:,}: hand-written script", sys.executable, HERE / "script.py", project, NEXT)
    print_auc(customers, pd.read_parquet(project / "script.parquet"))


def served(customers: int) -> None:
    from churn_pipeline.flows.server import local_server

    with local_server(WORK / "prefect", PREFECT_SERVER_UI_ENABLED="false") as address:
        two_months(customers, "served", PREFECT_API_URL=f"{address}/api")


def peers(customers: int) -> None:
    python, project = WORK / "peers/bin/python", two_months(customers)
    if not python.exists():
        subprocess.run(["python3.11", "-m", "venv", WORK / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
    timed(f"{customers:,}: Featuretools and PyCaret", python, HERE / "peers.py", project, NEXT)
    print_auc(customers, pd.read_parquet(project / "peers.parquet"))


def limited(customers: int) -> None:
    for limit in ("2GB", "500MB"):
        churn(f"{customers:,}: first run in {limit}", fresh_project(customers, run={"memory_limit": limit}), "score")


def on_dask(customers: int, copies: int = 5) -> None:
    """One worker, which DuckDB spreads over all cores. Memory leaves out the files that are mapped."""
    history, project = WORK / f"history-{customers * copies}", emptied("dask")
    if not (history / "subscriptions.parquet").exists():
        inputs.multiply(history_of(customers), emptied(history.name), copies)
    peaks, is_over = [], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.2):
            with suppress(psutil.Error):
                each = [process.memory_info() for process in psutil.Process().children(recursive=True)]
                peaks.append(sum(own.rss - own.shared for own in each))

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "4GB"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        threading.Thread(target=watch, daemon=True).start()
        for label, cutoff in {"first run": FIRST, "next month": NEXT}.items():
            run = {"dask_scheduler": cluster.scheduler_address, "memory_limit": "1GB"}
            inputs.export(history, project, cutoff, run=run)
            churn(f"{customers * copies:,}: {label} on Dask", project, "score")
        is_over.set()
    print(f"    {max(peaks) / 2**30:.2f} GB in the flow and the worker together")
    print_steps(project)


# Commands


def command(name: str, arguments: Callable[[Path], list], customers: int) -> None:
    project = two_months(customers)
    churn(f"{customers:,}: {name}", project, *arguments(project))


def first_value(sql: str, project: Path) -> str:
    return query(f"{sql} limit 1", project).iloc[0, 0]


a_customer = partial(first_value, "select customer_id from latest_risk_scores where reason_1 is null")
current_run = partial(first_value, "select run_id from latest_risk_scores")
# Those that change the record come last.
COMMANDS: dict[str, Callable[[Path], list]] = {
    "query": lambda _: ["query", "from call_list limit 20"],
    "status": lambda _: ["status"],
    "report": lambda _: ["report"],
    "explain": lambda project: ["explain", a_customer(project)],
    "check": lambda _: ["check"],
    "training-table": lambda _: ["training-table", "--cutoff", NEXT, "--out", WORK / "table.parquet"],
    "audit": lambda _: ["audit"],
    "export-csv": lambda _: ["export", "--out", WORK / "list.csv"],
    "export-xlsx": lambda _: ["export", "--out", WORK / "list.xlsx"],
    "measure": lambda _: ["measure"],
    "withdraw": lambda project: ["withdraw", current_run(project)],
    "forget": lambda project: ["forget", a_customer(project)],
}


def init(customers: int) -> None:
    churn(f"{customers:,}: init", emptied("init"), "init", *sorted((two_months(customers) / "data").iterdir()))


def backfill(customers: int) -> None:
    months = ("--from", "2024-09-01", "--to", FIRST)
    churn(f"{customers:,}: backfill of 12 months", fresh_project(customers), "backfill", *months)


def compare(customers: int) -> None:
    churn(f"{customers:,}: compare over 6 months", fresh_project(customers), "compare")


def schedule(customers: int) -> None:
    """On data that reach this month, which is the one that is due."""
    project = emptied("scheduled")
    business_until(date.today().replace(day=1), customers, seed=11).write(project)
    churn(f"{customers:,}: schedule --once", project, "schedule", "--once", "--hour", 0)


# Sources


def kind(name: str, customers: int) -> None:
    project = fresh_project(customers)
    subscriptions = pd.read_parquet(project / "data/subscriptions.parquet")
    inputs.configure(project, **inputs.KINDS[name](project / "data", subscriptions))
    churn(f"{customers:,}: first run on {name}", project, "score")


def started(server: Callable[[], AbstractContextManager]) -> Callable[[], str]:
    return cache(lambda: servers.enter_context(server()))


@started
def postgres() -> AbstractContextManager[str]:
    from postgres import running_postgres

    return running_postgres()


@started
def s3() -> AbstractContextManager[object]:
    from object_store import running_s3

    return running_s3(WORK / "s3.log")


# Each place takes all rows so far and a folder, stores the rows, and gives the keys that read them.


def one_file(suffix: str, rows: pd.DataFrame, folder: Path) -> dict:
    inputs.write_table(rows, folder / f"rows{suffix}")
    return {"path": f"rows{suffix}"}


def series(suffix: str, period: str, rows: pd.DataFrame, folder: Path) -> dict:
    inputs.write_series(rows, folder, suffix, period)
    return {"path": f"*{suffix}"}


def in_s3(rows: pd.DataFrame, folder: Path) -> dict:
    s3()
    series(".parquet", "30D", rows, folder)
    store, url = fsspec.filesystem("s3"), f"s3://shop/{folder.name}"
    for file in folder.glob("*.parquet"):
        if not store.exists(f"{url}/{file.name}"):
            store.put_file(str(file), f"{url}/{file.name}")
        file.unlink()
    return {"path": url}


def in_postgres(rows: pd.DataFrame, folder: Path) -> dict:
    with psycopg.connect(postgres()) as db:
        db.execute("drop table if exists logins")
        db.execute("create table logins (customer_id text, logged_in_at timestamp, minutes float8)")
        with db.cursor().copy("copy logins from stdin (format csv)") as copy:
            copy.write(rows.to_csv(index=False, header=False))
    return {"url": postgres(), "table": "logins"}


PLACES: dict[str, Callable[[pd.DataFrame, Path], dict]] = {
    "parquet": partial(one_file, ".parquet"),
    "csv": partial(one_file, ".csv"),
    "json": partial(one_file, ".jsonl"),
    "excel": partial(one_file, ".xlsx"),
    "many-parquet": partial(series, ".parquet", "12h"),  # about a thousand files
    "many-csv": partial(series, ".csv", "12h"),
    "wide": lambda rows, folder: one_file(".parquet", inputs.widened(rows), folder),
    "postgresql": in_postgres,
    "s3": in_s3,
}


def configure_logins(project: Path, keys: dict) -> None:
    logins = {key: value for key, value in inputs.LOGINS.items() if key != "path"} | keys
    inputs.configure(project, churn=inputs.BY_INACTIVITY, sources={"logins": logins})


def place(name: str, customers: int, size: int) -> None:
    """`training-table` with nothing cached, and once a month has been added. So a single file is a growing one."""
    size = min(size, SHEET_ROWS) if name == "excel" else size
    logins = pd.read_parquet(history_of(customers) / "logins", filters=[("logged_in_at", "<", pd.Timestamp(NEXT))])
    rows, project = logins.sample(size, random_state=0).sort_values("logged_in_at"), emptied(f"{name}-{size}")
    for label, cutoff in {"first": FIRST, "next month": NEXT}.items():
        configure_logins(project, PLACES[name](rows[rows.logged_in_at < pd.Timestamp(cutoff)], project))
        options = ("--cutoff", cutoff, "--out", WORK / "table.parquet")
        churn(f"{size:,} rows in {name}: {label}", project, "training-table", *options)


def database(size: int) -> None:
    """24 months in PostgreSQL, and then a 25th. The `load` step is the figure."""
    project, made = emptied("database"), 0
    with psycopg.connect(postgres(), autocommit=True) as db:
        db.execute("create table large (customer_id text, logged_in_at timestamp, minutes float8)")
        for label, cutoff in {"first": FIRST, "next month": NEXT}.items():
            total = size * (cutoff - (start := date(2023, 8, 1))).days // (FIRST - start).days
            db.execute(
                "insert into large select 'C' || n / %(churn)s + (random() * %(base)s)::int, "
                "%(start)s + (%(first)s - %(start)s) * interval '1 day' * (n::float8 / %(size)s), n %% 90 / 2.0 "
                "from generate_series(%(made)s::int, %(total)s::int - 1) as n",
                {"start": start, "first": FIRST, "size": size, "made": made, "total": total}
                | {"churn": 100, "base": size // 100},
            )
            db.execute("vacuum analyze large")
            configure_logins(project, {"url": postgres(), "table": "large"})
            churn(f"{size:,} rows in PostgreSQL: {label}", project, "score", "--cutoff", cutoff)
            made = total
    print_steps(project)


def benchmarks(sizes: Sizes) -> Iterator[tuple[str, Callable[[], object]]]:
    """By name, in the order in which they must run."""
    small, large, moderate = sizes.customers[0], sizes.customers[-1], sizes.customers[:2]
    ends = dict.fromkeys([small, large])
    for customers in sizes.customers:
        yield "runs:score", partial(two_months, customers)
        yield "runs:script", partial(script, customers)
    yield "extra:served", partial(served, small)
    yield "extra:peers", partial(peers, small)
    yield "commands:help", partial(timed, "--help", CHURN, "--help")
    yield "commands:sample", lambda: churn("sample", emptied("sample"), "sample")
    yield "commands:demo", lambda: churn("demo", emptied("demo"), "demo")
    for customers in ends:
        yield "commands:init", partial(init, customers)
        for name, arguments in COMMANDS.items():
            yield f"commands:{name}", partial(command, name, arguments, customers)
    yield "commands:schedule", partial(schedule, small)
    for customers in moderate:
        yield "commands:backfill", partial(backfill, customers)
        yield "commands:compare", partial(compare, customers)
        for name in inputs.KINDS:
            yield f"kinds:{name}", partial(kind, name, customers)
    for customers, size in zip(moderate, sizes.rows, strict=True):
        for name in PLACES:
            yield f"places:{name}", partial(place, name, customers, size)
    yield "extra:backfill", partial(backfill, large)
    yield "extra:memory", partial(limited, large)
    yield "extra:dask", partial(on_dask, large)
    yield "extra:database", partial(database, sizes.database_rows)


def main() -> int:
    known = list(dict.fromkeys(name for name, _ in benchmarks(FULL)))
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(known)}.")
    parser.add_argument("names", nargs="*", default=["runs", "commands", "kinds", "places"])
    parser.add_argument("--tiny", action="store_true", help="Only show that they work.")
    arguments = parser.parse_args()
    if unknown := [each for each in arguments.names if not any(name.startswith(each) for name in known)]:
        parser.error(f"Nothing is called {', '.join(unknown)}. See --help.")
    (WORK / "prefect").mkdir(parents=True, exist_ok=True)
    failures = 0
    with servers:
        for name, benchmark in benchmarks(TINY if arguments.tiny else FULL):
            try:
                if name.startswith(tuple(arguments.names)):
                    benchmark()
            except Failed as fault:  # which must not cost the other figures
                print(fault, flush=True)
                failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
