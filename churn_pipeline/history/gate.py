"""The gate: whether the sources are fit to publish from, and what a live run leaves for the next one's gate."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain, islice
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.dates import DAY, month_start
from churn_pipeline.errors import BrokenFeed, TooLittleHistory
from churn_pipeline.files import remove, replacing
from churn_pipeline.history.changes import Comparison
from churn_pipeline.history.history import History
from churn_pipeline.history.opt_outs import NO_ROWS, OptOuts
from churn_pipeline.history.profile import Profile, profile_sources, read_profiles, write_profiles
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project

SHOWN = 3  # changes for each source; one fault often shows in many ways
OPT_OUTS = "opt_outs.parquet"
REMEDY = (
    "Nothing is published from these data, so the last list stays. Repair that and run again, "
    "or pass --accept-changes if the change is real."
)


@dataclass(frozen=True)
class LastRun:
    """The live run behind the current list."""

    id: str
    cutoff: date
    excluded: Callable[[], list[str]]  # those whom `exclude_when` kept off its list


@dataclass(frozen=True)
class Verdict:
    changes: dict[str, list[str]]  # sentences, for each source that has any, and for the config
    notes: list[str]
    profiles: dict[str, Profile]
    opt_outs: OptOuts
    quiet_through: dict[str, date] = field(default_factory=dict)  # the silences that may be accepted
    has_stalled: bool = False  # in a way that only newer data or `complete_through` can settle

    def problems(self, among: Collection[str] | None = None) -> list[str]:
        found = [line for name, lines in self.changes.items() if among is None or name in among for line in lines]
        return [*found, REMEDY] if found and not self.has_stalled else found

    def enforce(self, history: History, is_accepted: bool, among: Collection[str] | None = None) -> History:
        """The history to go on with, which tells of what was accepted."""
        if self.has_stalled:
            raise TooLittleHistory(*self.problems())
        if not is_accepted and (problems := self.problems(among)):
            raise BrokenFeed(*problems)
        accepted = [f"Accepted: {line}" for line in chain(*self.changes.values()) if is_accepted]
        vouched = {name: replace(history.coverage[name], declared=day) for name, day in self.quiet_through.items()}
        return replace(history, coverage=history.coverage | vouched, notes=(*history.notes, *self.notes, *accepted))


def judge(history: History, cutoff: date, last: LastRun | None, executor: Executor = locally) -> Verdict:
    """For a live list. A first one has no list to protect and someone watching, so only a stall stops it."""
    stalls = history.stalls(cutoff)
    if not last:
        verdict = _compare(history, cutoff, cutoff - DAY, None, stalls, executor)
        warnings = [f"Warning: {lines[0]} Check that its export is whole." for lines in verdict.changes.values()]
        verdict = replace(verdict, changes={}, notes=warnings)
    else:
        verdict = _compare(history, cutoff, last.cutoff, last, stalls, executor)
        if lost := [f"{line}. Restore it in {layout.CONFIG}." for line in verdict.opt_outs.no_longer_ruled()]:
            verdict = replace(verdict, changes=verdict.changes | {layout.CONFIG: lost})
    changes = {name: [stall, *verdict.changes.get(name, [])] for name, stall in stalls.items()}
    # Silence in the defining source would pass for churn, so only `complete_through` vouches for that.
    others = [
        name for name, coverage in history.coverage.items() if name != history.defining.name and not coverage.declared
    ]
    quiet = {name: cutoff - DAY for name in stalls if name in others}
    return replace(
        verdict, changes=verdict.changes | changes, quiet_through=quiet, has_stalled=len(quiet) < len(stalls)
    )


def judge_past(history: History, cutoff: date, last: LastRun | None, executor: Executor = locally) -> Verdict:
    """For backfills and outcomes, which read up to `cutoff` or as far as the data reach, if that is sooner."""
    if not last:
        return Verdict({}, [], {}, OptOuts(history, NO_ROWS))
    reach = month_start(history.complete_until()) if history.project.config.churn.is_dated else last.cutoff
    cutoff = max(last.cutoff, min(cutoff, reach))
    return replace(_compare(history, cutoff, last.cutoff, last, history.stalls(cutoff), executor), notes=[])


def _compare(
    history: History, cutoff: date, since: date, last: LastRun | None, stalled: Collection[str], executor: Executor
) -> Verdict:
    project, profiles = history.project, profile_sources(history, cutoff, executor)
    recorded = _by_todays_names(read_profiles(project, _folder(project, last.id)), profiles) if last else {}
    lately = project.config.churn.active_within.before(cutoff)
    active = profiles[history.defining.name].customers_since(lately)["_customer"]
    opt_outs = OptOuts(history, NO_ROWS)
    if last:
        opt_outs = OptOuts.read(history, _folder(project, last.id) / OPT_OUTS, last.excluded)
    changes, notes = {}, []
    if last and not recorded:
        notes.append("The last live run left no profile of the sources, so only their newest rows could be checked.")
    for name, source in history.sources.items():
        comparison = Comparison(project, source, profiles[name], recorded.get(name))
        newest = [] if name in stalled else comparison.since(since)
        found = chain(
            comparison.in_the_past(), comparison.lost_customers(active), newest, opt_outs.lifted_in_bulk(source)
        )
        if lines := [f"Source `{name}`: {change}." for change in islice(found, SHOWN)]:
            changes[name] = lines
        if comparison.recorded and not comparison.is_comparable:
            notes.append(f"The keys of source `{name}` have changed, so its past was not held against the last run.")
    return Verdict(changes, notes, profiles, opt_outs)


def record(project: Project, verdict: Verdict, run_id: str, scores: str) -> None:
    """`scores` is SQL for the run's `risk_scores`. What is recorded counts once its list is the current one."""
    layout.make_private(project.record / layout.PROFILES)
    with replacing(_folder(project, run_id), is_private=True) as folder:
        folder.mkdir()
        verdict.opt_outs.write(folder / OPT_OUTS, scores)
        write_profiles(verdict.profiles, folder)


def keep_profiles(project: Project, run_ids: Collection[str]) -> None:
    for folder in (project.record / layout.PROFILES).glob("[0-9]*"):
        if folder.name not in run_ids:
            remove(folder)


def _folder(project: Project, run_id: str) -> Path:
    return project.record / layout.PROFILES / run_id


def _by_todays_names(recorded: dict[str, Profile], profiles: dict[str, Profile]) -> dict[str, Profile]:
    """A source under a new name has the keys and columns of one whose name is gone."""
    renamed = {
        name: old
        for name, new in profiles.items()
        for old_name, old in recorded.items()
        if old_name not in profiles and (old.terms, old.columns) == (new.terms, new.columns)
    }
    return renamed | recorded
