"""The runs, step by step. They need no Prefect: `flows/` calls them with a runtime that makes each step a task."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import date, datetime
from importlib import import_module

from churn_pipeline.campaign.ledger import CallList, Ledger
from churn_pipeline.dates import local_date, monthly_cutoffs
from churn_pipeline.engine import close_kept_database
from churn_pipeline.errors import ChurnError, TooLittleHistory, WeakModel
from churn_pipeline.files import code_version, is_whole, prune
from churn_pipeline.history import gate
from churn_pipeline.history.history import History, load_history
from churn_pipeline.history.snapshots import record_snapshots
from churn_pipeline.parallel import meanwhile
from churn_pipeline.project import Project
from churn_pipeline.report.page import write_report
from churn_pipeline.runtime import Run, Runtime, begin
from churn_pipeline.schedule import months_owed
from churn_pipeline.scoring.fitting import train
from churn_pipeline.scoring.inputs import build_training
from churn_pipeline.scoring.month import inputs_digest, score_month
from churn_pipeline.scoring.scratch import new_scratch
from churn_pipeline.warehouse import journal, summary
from churn_pipeline.warehouse.erase import erase
from churn_pipeline.warehouse.publish import Staged, publish, refresh_files, stage
from churn_pipeline.warehouse.read import CURRENT_CUTOFF, is_published, require_published, stored
from churn_pipeline.warehouse.record import backfilled_by, last_run, scratch_record
from churn_pipeline.warehouse.summary import Summary

KEPT_PROFILES = 6  # withdrawing lists makes an earlier one current, and its profile the gate's
CACHE_GRACE_SECONDS = 3600  # another command may still be reading what this run did not use


@dataclass(frozen=True)
class Options:
    accept_weak: bool = False
    force: bool = False
    dry_run: bool = False
    accept_changes: bool = False


def score(project: Project, runtime: Runtime, cutoff: date | None, options: Options) -> Summary:
    """Retrains, scores the active base and publishes the list."""
    if options.dry_run:
        with scratch_record(project) as trial:
            scored = score(trial, runtime, cutoff, replace(options, dry_run=False))
            return summary.of_dry_run(project.record, trial.record, scored.cutoff)
    with _importing_models(), begin(project, "score", runtime) as run:
        history = _load(run)
        run.cutoff = cutoff = cutoff or history.latest_cutoff()
        is_live = _enter_list(run, history, cutoff, options.force)
        history, verdict = _pass_gate(run, history, cutoff, options.accept_changes, is_live)
        month = _score_month(run, history, cutoff, is_live, options)
        if is_live:
            gate.record(project, verdict, run.id, str(month.table("risk_scores")))
        _publish(run, history, [month])
    return summary.of_cutoff(project.record, cutoff)


def backfill(
    project: Project, runtime: Runtime, start: date, end: date, replace: bool = False, accept_changes: bool = False
) -> Summary:
    """Scores each 1st of a month from `start` to `end` as it would have been scored at the time."""
    if not project.config.churn.is_dated:
        raise ChurnError("A labelled table has no past cutoffs to backfill. Run `churn score`.")
    if not (cutoffs := monthly_cutoffs(start, end)):
        raise ChurnError(f"No 1st of a month lies from {start} to {end}. Give --from on or before --to.")
    with _importing_models(), begin(project, "backfill", runtime) as run:
        history, run.cutoff = _load(run), cutoffs[-1]
        history, _ = _pass_gate(run, history, cutoffs[-1], accept_changes)
        published = {row["cutoff_date"]: row for row in stored(project.record, "from cutoffs")}
        months, skipped = [], {}
        for cutoff in cutoffs:
            if reason := _why_it_stands(run, history, published.get(cutoff), replace):
                skipped[cutoff] = reason
                continue
            try:
                months.append(_score_month(run, history, cutoff, False, Options()))
            except TooLittleHistory as fault:
                skipped[cutoff] = str(fault)
        scored, lines = [month.cutoff for month in months], [f"Skipped {day}. {why}" for day, why in skipped.items()]
        if not (standing := scored or skipped.keys() & published.keys()):
            raise TooLittleHistory("No month could be scored, so nothing was published.", *lines)
        _publish(run, history, months)
    if len(scored) > 1:
        lines.append(f"Backfilled {len(scored)} months, from {scored[0]} to {scored[-1]}. The last of them:")
    return summary.of_cutoff(project.record, max(standing), lines)


def measure(project: Project, runtime: Runtime, accept_changes: bool = False) -> Summary:
    """Brings outcomes and results up to date, and leaves every score and list as it is."""
    require_published(project.record)
    with begin(project, "measure", runtime) as run:
        history = _load(run)
        history, _ = _pass_gate(run, history, date.max, accept_changes, among=[project.config.churn.source])
        _publish(run, history, [])
    return summary.of_results(project.record)


def withdraw(project: Project, runtime: Runtime, run_id: str) -> Summary:
    """Takes back a list or a backfill. It reads no source, so it works while a feed is broken."""
    require_published(project.record)
    with begin(project, "withdraw", runtime) as run:
        backfilled = backfilled_by(project.record, run_id)
        if not backfilled:
            run.ledger = run.ledger.without(run_id)
        _publish(run, None, [], withdrawn=run_id)
    return summary.of_withdrawal(project.record, run_id, backfilled)


def forget(project: Project, runtime: Runtime, customer_ids: Sequence[str]) -> Summary:
    """Removes customers from the record and the company's database, and keeps later runs from loading them."""
    if not (ids := sorted(set(map(project.customer_id, customer_ids)) - {""})):
        raise ChurnError("Name the customers to forget, by their ids.")
    with begin(project, "forget", runtime) as run:
        known = run.step("forget", "Erasing", lambda: erase(project, ids))
        if is_published(project.record):
            _publish(run, None, [])
    return summary.of_erasure(ids, known)


def catch_up(project: Project, runtime: Runtime, due: datetime, options: Options) -> Summary | None:
    """What a schedule owes. The record says which months were missed, since Prefect plans only three ahead."""
    owed = months_owed(project, due)
    if not owed.cutoffs:
        runtime.say(owed.why_none)
        if owed.needs_repair:
            with begin(project, "measure", runtime) as run:  # with no sources, so that a broken feed cannot stop it
                _publish(run, None, [])
        return None
    *missed, cutoff = owed.cutoffs
    # Nobody can call a missed month's list now. As a live one it would start cooldowns and count as a campaign.
    if missed and project.config.churn.is_dated:
        try:
            runtime.say(str(backfill(project, runtime, missed[0], missed[-1], False, options.accept_changes)))
        except TooLittleHistory as fault:
            runtime.say(str(fault))
    return score(project, runtime, cutoff, options)


def _importing_models() -> AbstractContextManager[object]:
    """This takes half a second, which a run can spend while DuckDB reads the sources."""
    code_version()  # first, or each of the files that it reads would wait for the other thread
    return meanwhile(lambda: import_module("sklearn.ensemble"))


def _load(run: Run) -> History:
    today = local_date(run.now, run.project.config.timezone)
    history = run.step("load", "Loading the sources", lambda: load_history(run.project, today, run.executor))
    run.sources = {
        name: {"rows": source.rows, "fingerprints": {part.label: part.fingerprint for part in source.parts}}
        for name, source in history.sources.items()
    }
    return history


def _pass_gate(
    run: Run, history: History, cutoff: date, is_accepted: bool, is_live: bool = False, among: list[str] | None = None
) -> tuple[History, gate.Verdict]:
    """Changes in the sources `among`, by default all, stop the run. No broken source enters the snapshots."""
    last = last_run(run.project.record, run.ledger)

    def judge() -> gate.Verdict:
        verdict = (gate.judge if is_live else gate.judge_past)(history, cutoff, last, run.executor)
        record_snapshots(history, run.now, broken=() if is_accepted else verdict.changes)
        return verdict

    verdict = run.step("gate", "Checking the sources against their past", judge)
    history = verdict.enforce(history, is_accepted, among)
    if is_live:
        run.ledger = replace(run.ledger, vanished_opt_outs=verdict.opt_outs.vanished_ids())
    return history, verdict


def _enter_list(run: Run, history: History, cutoff: date, force: bool) -> bool:
    """Adds the coming list to the run's ledger, and returns whether it is live."""
    churn, now = run.project.config.churn, journal.utc(run.now)
    made = CallList.made(run.id, churn, cutoff, now, history.complete_until() if churn.is_dated else cutoff)
    is_live = run.ledger.is_live(churn, cutoff)
    if (sent := run.ledger.sent_for(cutoff)) and (not is_live or made.status == "replay"):
        raise ChurnError(
            f"The list for {cutoff} went out, and its month is over, so it stands. If nobody acted on it, say so "
            f"with `churn withdraw {sent[-1].run_id}`. `churn backfill --replace` scores past months again."
        )
    if not force and (cutoff.day != 1 or cutoff > history.today):
        raise ChurnError(
            f"The cutoff {cutoff} {'lies in the future' if cutoff.day == 1 else 'is not the 1st of a month'}. "
            "Correct it, or pass --force if you mean it."
        )
    if is_live:
        run.ledger = run.ledger.followed_by(made.sent(now, "schedule") if run.runtime.is_scheduled else made)
    return is_live


def _why_it_stands(run: Run, history: History, published: dict | None, replace: bool) -> str | None:
    if not published:
        return None
    if published["run_id"] == run.ledger.current_run_id:
        return "It holds the current list, which only `churn score` replaces."
    if not replace and not published["backfilled"]:
        return "It ran live. Pass --replace to overwrite its scores; its list and results stay as they are."
    if not replace and published["inputs_digest"] == inputs_digest(history, run.ledger, published["cutoff_date"]):
        return "Its inputs and config are unchanged. Pass --replace to score it anyway."
    return None


def _score_month(run: Run, history: History, cutoff: date, is_live: bool, options: Options) -> Staged:
    project, ledger, executor = run.project, run.ledger, run.executor
    staged = Staged.in_cache(project, cutoff, run.id if is_live else inputs_digest(history, ledger, cutoff))
    if is_whole(staged.folder):  # from a backfill that was interrupted
        return staged
    inputs = run.step(
        "build_training",
        f"{cutoff}: building training tables",
        lambda: build_training(history, ledger, cutoff, executor),
    )

    def score_and_stage() -> Staged:
        month = score_month(trained, ledger, run.id, is_live, executor)
        if is_live and month.skew and month.skew.may_be_leak and not options.accept_changes:
            raise ChurnError(month.skew.refusal())
        return stage(project, month, staged)

    with new_scratch(project) as scratch:
        doing = f"{cutoff}: validating and training models"
        trained = run.step("train", doing, lambda: train(inputs, ledger, scratch, executor))
        if is_live and not options.accept_weak:
            _refuse_if_weak(trained.auc_if_weak, ledger)
        return run.step("score", f"{cutoff}: scoring {inputs.base.size:,} customers", score_and_stage)


def _refuse_if_weak(auc: float | None, ledger: Ledger) -> None:
    if auc is not None and ledger.current and ledger.current_auc:
        raise WeakModel(
            f"The new model validates no better than chance (AUC {auc:.2f}), so the list of "
            f"{ledger.current.cutoff_date} (AUC {ledger.current_auc:.2f}) stays. Look for broken data with "
            "`churn check`, or publish anyway with `churn score --accept-weak`."
        )


def _publish(run: Run, history: History | None, months: list[Staged], withdrawn: str | None = None) -> None:
    project = run.project

    def publish_all() -> None:
        publish(project, run.ledger, months, lambda: run.entry("published"), history, run.executor, withdrawn)
        run.is_published = True
        if not project.other_record:
            with meanwhile(lambda: refresh_files(project.record)) as refreshed:
                if stored(project.record, CURRENT_CUTOFF):
                    write_report(project.record, run.ledger)
                refreshed()
        close_kept_database()  # or it would outlive the folder that it spills into
        standing = [each.run_id for each in run.ledger.lists if each.status not in ("draft", "withdrawn")]
        gate.keep_profiles(project, standing[-KEPT_PROFILES:])
        # Only a live list for a 1st has used all that next month's run will need.
        if run.has_list and months[0].cutoff.day == 1 and not project.other_record:
            prune(project.cache, run.now.timestamp() - CACHE_GRACE_SECONDS)

    run.step("publish", "Comparing the lists" if project.other_record else "Publishing", publish_all)
    if project.config.publish:
        from churn_pipeline.warehouse.mirror import mirror  # SQLAlchemy is slow to import

        for note in run.step("mirror", "Writing to the company's database", lambda: mirror(project)):
            run.runtime.say(note)
