"""The `churn` command. Each command imports what it needs when it runs, so that all start at once."""

import gc
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from churn_pipeline.cli import compare, data, results, runs
from churn_pipeline.errors import ChurnError, print_line

app = typer.Typer(
    help="From raw customer history to a monthly call list ranked by expected profit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    runs.demo,
    runs.sample,
    data.init,
    data.check,
    runs.score,
    runs.backfill,
    compare.compare,
    runs.schedule,
    results.export,
    runs.measure,
    runs.withdraw,
    runs.forget,
    results.query,
    results.explain,
    results.report,
    results.status,
    data.training_table,
    data.audit,
):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"churn-pipeline {version('churn-pipeline')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and the run would go on to publish."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = interrupt_again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and models are fitted on one anyway
    sys.setswitchinterval(0.0001)  # or every query would wait on a thread that runs plain Python
    try:
        app()
    except (ChurnError, OSError) as fault:
        print_line(str(fault))
        sys.exit(2)
    finally:
        gc.freeze()  # Python would otherwise search every object once more on its way out
