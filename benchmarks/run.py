"""Every figure in docs/benchmarks.md. Run it on an idle Linux machine, with the `test` extra installed:

python benchmarks/run.py [SECTION...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import duckdb
import pandas as pd
import sqlalchemy
from inputs import FIRST, KNOWN_UNTIL, NEXT, export, simulate
from sklearn.metrics import roc_auc_score

from churn_pipeline import query, urls
from churn_pipeline.flows.server import local_server

HERE = Path(__file__).resolve().parent
WORK, CHURN = HERE / ".work", Path(sys.executable).with_name("churn")
SMALL, MEDIUM, LARGE = 10_000, 100_000, 1_000_000


def timed(label: str, *command: object, server: str = "") -> float:
    """Prints wall time and the peak memory of the largest process."""
    environment = os.environ | {"PREFECT_HOME": str(WORK / "prefect")} | ({"PREFECT_API_URL": server} if server else {})
    with tempfile.NamedTemporaryFile("r") as usage:
        measured = ["/usr/bin/time", "-f", "%M", "-o", usage.name, *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(measured, env=environment, cwd=WORK, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{label} failed:\n{done.stdout}{done.stderr}")
        print(f"{label:<58}{seconds:8.2f} s {int(usage.read()) / 2**20:6.2f} GB", flush=True)
    return seconds


def history_of(customers: int) -> Path:
    folder = WORK / f"history-{customers}"
    if not (folder / "subscriptions.parquet").exists():
        shutil.rmtree(folder, ignore_errors=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:  # which frees its memory afterwards
            elsewhere.submit(simulate, folder, customers).result()
    return folder


def fresh_project(customers: int, name: str = "fresh") -> Path:
    project = WORK / f"{name}-{customers}"
    shutil.rmtree(project, ignore_errors=True)
    export(history_of(customers), project, FIRST)
    return project


def print_auc(customers: int, scores: pd.DataFrame) -> None:
    ends = pd.read_parquet(history_of(customers) / "subscriptions.parquet").set_index("customer_id").ended_at
    churned = ends[scores.index] < pd.Timestamp(KNOWN_UNTIL)
    print(f"    AUC {roc_auc_score(churned, scores.churn_probability):.4f} on {len(scores):,} customers")


@cache
def two_months(customers: int, server: str) -> Path:
    project, label = (fresh_project(customers, "served" if server else "alone"), "" if server else ", no server")
    timed(f"{customers:,}: first run{label}", CHURN, "score", "--project", project, server=server)
    export(history_of(customers), project, NEXT)
    timed(f"{customers:,}: next month{label}", CHURN, "score", "--project", project, server=server)
    print_auc(customers, query("from latest_risk_scores", project).set_index("customer_id"))
    print("   ", *query("select step_seconds from runs order by run_id", project).step_seconds, sep="\n    ")
    return project


def script(server: str) -> None:
    for customers in (SMALL, MEDIUM, LARGE):
        two_months(customers, "")
        project = two_months(customers, server)
        timed(f"{customers:,}: hand-written script", sys.executable, HERE / "script.py", project, NEXT)
        print_auc(customers, pd.read_parquet(project / "script.parquet"))


def peers(server: str) -> None:
    python, project = WORK / "peers/bin/python", two_months(SMALL, server)
    if not python.exists():
        subprocess.run(["python3.11", "-m", "venv", WORK / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
    timed(f"{SMALL:,}: Featuretools and PyCaret", python, HERE / "peers.py", project, NEXT)
    print_auc(SMALL, pd.read_parquet(project / "peers.parquet"))


def backfill(server: str) -> None:
    months = ("--from", "2024-09-01", "--to", FIRST)
    timed(f"{LARGE:,}: 12-month backfill", CHURN, "backfill", *months, "--project", fresh_project(LARGE), server=server)


def limits(server: str) -> None:
    for setting in ('memory_limit = "2GB"', 'memory_limit = "500MB"'):
        project = fresh_project(LARGE)
        with (project / "churn.toml").open("a") as config:
            config.write(f"\n[run]\n{setting}\n")
        timed(f"{LARGE:,}: first run, {setting}", CHURN, "score", "--project", project, server=server)


def stored(server: str) -> None:
    """The warehouse is padded with copies of one month's scores."""
    project = shutil.copytree(two_months(MEDIUM, server), WORK / "stored", dirs_exist_ok=True)
    for months in (3, 30):
        (project / "warehouse/churn.duckdb").chmod(0o600)
        with duckdb.connect(project / "warehouse/churn.duckdb") as db:
            db.execute(
                "insert into risk_scores select scores.* replace (cutoff_date - to_months(back) as cutoff_date) "
                "from latest_risk_scores as scores, range((select count(distinct cutoff_date) from risk_scores), $1) "
                "as earlier (back) order by back, risk_rank",
                [months],
            )
        timed(f"{MEDIUM:,}: a rerun with {months} stored months", CHURN, "score", "--project", project, server=server)


def commands(server: str) -> None:
    shutil.rmtree(WORK / "demo", ignore_errors=True)
    timed("demo, no server", CHURN, "demo", WORK / "demo")
    timed("--help", CHURN, "--help")
    for customers in (SMALL, LARGE):
        project = two_months(customers, server)
        customer = query("from latest_risk_scores where reason_1 is null limit 1", project).customer_id[0]
        for arguments in (
            ["query", "from call_list limit 20"],
            ["status"],
            ["report"],
            ["export", "--out", WORK / "list.csv"],
            ["export", "--out", WORK / "list.xlsx"],
            ["explain", customer],
            ["check"],
            ["training-table", "--cutoff", NEXT, "--out", WORK / "table.parquet"],
            ["audit"],
        ):
            suffix = arguments[-1].suffix if isinstance(arguments[-1], Path) else ""
            timed(f"{customers:,}: {arguments[0]} {suffix}", CHURN, *arguments, "--project", project)
        (project / "churn.toml").rename(project / "kept.toml")
        timed(f"{customers:,}: init", CHURN, "init", *sorted((project / "data").iterdir()), "--project", project)
        (project / "kept.toml").replace(project / "churn.toml")


@contextmanager
def postgres() -> Iterator[str]:
    sys.path.append(str(HERE.parent / "tests"))
    from postgres import running_postgres

    with running_postgres() as url:
        yield url


def sources(server: str) -> None:
    """`training-table` from nothing, on one table of events."""
    logins = pd.read_parquet(
        history_of(MEDIUM) / "logins", filters=[("logged_in_at", ">=", pd.Timestamp("2025-06-01"))]
    )
    with postgres() as url:
        for size in (10_000, 1_000_000):
            rows, project = logins.sample(size, random_state=0), WORK / f"sources-{size}"
            project.mkdir(exist_ok=True)
            rows.to_csv(project / "rows.csv", index=False)
            rows.to_parquet(project / "rows.parquet", index=False)
            rows.to_excel(project / "rows.xlsx", index=False)
            rows.to_sql(
                "logins", sqlalchemy.create_engine(urls.resolve(url, project, "url")), index=False, if_exists="replace"
            )
            places = {kind: f'path = "rows.{kind}"' for kind in ("parquet", "csv", "xlsx")}
            for kind, place in (places | {"PostgreSQL": f'url = "{url}", table = "logins"'}).items():
                shutil.rmtree(project / "warehouse", ignore_errors=True)
                (project / "churn.toml").write_text(
                    '[churn]\ndefinition = "inactivity"\nsource = "logins"\nwindow = "1 month"\n'
                    'active_within = "2 months"\n[sources]\n'
                    f'logins = {{ kind = "events", {place}, customer = "customer_id", time = "logged_in_at" }}\n'
                )
                options = ("--cutoff", KNOWN_UNTIL, "--out", WORK / "table.parquet", "--project", project)
                timed(f"{size:,} rows of {kind}", CHURN, "training-table", *options)


if __name__ == "__main__":
    sections = {each.__name__: each for each in (script, backfill, limits, stored, commands, sources, peers)}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"No section {', '.join(unknown)}. Choose from: {', '.join(sections)}.")
    (WORK / "prefect").mkdir(parents=True, exist_ok=True)
    with local_server(WORK / "prefect", PREFECT_SERVER_UI_ENABLED="false") as prefect:
        for name in sys.argv[1:] or sections:
            sections[name](f"{prefect}/api")
