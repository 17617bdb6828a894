"""All of a project's sources, loaded, checked and tallied."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

from churn_pipeline.dates import DAY, month_start, months_before
from churn_pipeline.engine import connect
from churn_pipeline.errors import ChurnError, TooLittleHistory, TransientError
from churn_pipeline.history.asof import build_versions
from churn_pipeline.history.coverage import Coverage
from churn_pipeline.history.faults import find_faults
from churn_pipeline.history.shapes import source_loader
from churn_pipeline.history.shards import shard_count
from churn_pipeline.history.snapshots import with_overwritten_marked
from churn_pipeline.history.streams import Stream, day_spans, streams_of, with_tallies
from churn_pipeline.parallel import Executor, locally, meanwhile
from churn_pipeline.project import Project
from churn_pipeline.quoting import parquet
from churn_pipeline.sources.source import Part, Source


@dataclass(frozen=True)
class History:
    project: Project
    sources: dict[str, Source]
    streams: dict[str, Stream]  # by key
    coverage: dict[str, Coverage]  # by the name of each source whose rows are events or starts
    days_of_part: dict[tuple[str, str], tuple[date, date]]  # by stream key and part fingerprint
    notes: tuple[str, ...]
    today: date  # as the flow or command read it; starts booked ahead must close no window

    @property
    def defining(self) -> Source:
        return self.sources[self.project.config.churn.source]

    @property
    def is_labelled(self) -> bool:
        return self.project.config.churn.definition == "labelled"

    def of_kind(self, kind: str) -> list[Source]:
        return [source for source in self.sources.values() if source.config.kind == kind]

    @cached_property
    def shards(self) -> int:
        return shard_count(self.project, self.defining)

    def parts_before(self, key: str, day: date) -> list[Part]:
        parts = self.streams[key].parts
        return [part for part in parts if self.days_of_part[key, part.fingerprint][0] < day]

    def complete_until(self) -> date:
        """Labels are certain for windows that close by this day."""
        return min(self.coverage[self.defining.name].complete_until(), self.today)

    def require_reach(self, cutoff: date) -> None:
        if stalls := self.stalls(cutoff):
            raise TooLittleHistory(*stalls.values())

    def stalls(self, cutoff: date) -> dict[str, str]:
        """A sentence for each source that does not reach the cutoff."""
        problems = {}
        for name, source in self.sources.items():
            coverage = self.coverage.get(name) or Coverage({}, source.config.complete_through)
            # Campaigns pause, so silence among contacts means nothing.
            is_judged = source.config.kind != "contacts" and coverage.has_rhythm(cutoff)
            last = coverage.quiet_since(cutoff)
            if last and coverage.declared and not self.project.config.sources[name].complete_through:
                problems[name] = (
                    f"The last month of source `{name}` ends on {last}, which does not reach the cutoff {cutoff}. "
                    f"{_newer_data(source)}, or use an earlier cutoff."
                )
            elif last and coverage.declared:
                problems[name] = (
                    f"Source `{name}` has complete_through = {last}, which does not reach the cutoff "
                    f"{cutoff}. Use an earlier cutoff, or load newer data and move that key."
                )
            elif last and (is_judged or source is self.defining):
                problems[name] = (
                    f"Source `{name}` goes quiet after {last}, far longer before the cutoff {cutoff} than "
                    f"its history makes plausible. {_newer_data(source)}, or use an earlier cutoff. Only if nothing is "
                    f"missing, set complete_through = {cutoff - DAY} under [sources.{name}]."
                )
        return problems

    def latest_cutoff(self) -> date:
        """The latest 1st of a month that the data cover. A source that stalled before it does not move it."""
        if self.is_labelled:
            return month_start(self.today)
        dated = [self.coverage[source.name] for source in [self.defining, *self.of_kind("events")]]
        reach = max(each.complete_until() for each in dated)
        declared = [source.config.complete_through for source in self.sources.values()]
        latest = month_start(min(self.today, reach, *(min(day, self.today) + DAY for day in declared if day)))
        # Thin sources may just have had no rows in the month's last days.
        current = month_start(self.today)
        may_be_current = latest == months_before(current, 1) and all(each.is_thin for each in dated)
        return current if may_be_current and not self.stalls(current) else latest


def _newer_data(source: Source) -> str:
    if path := source.config.path:
        return f'It reads "{path}". Put newer data there, make `path` a glob that finds them'
    return "Load newer data"


def load_history(project: Project, today: date, executor: Executor = locally) -> History:
    sources, problems = load_sources(project, executor)
    subscriptions = [source for source in sources.values() if source.config.kind == "subscriptions"]
    with meanwhile(lambda: [build_versions(project, source, executor) for source in subscriptions]) as built:
        faults = find_faults(project, sources)
    if problems := problems + faults.problems:
        raise ChurnError(*problems)
    built()  # here once, rather than by every shard
    return tally_history(project, sources, faults.notes, today, executor)


def load_sources(project: Project, executor: Executor = locally) -> tuple[dict[str, Source], list[str]]:
    """The sources that load, and the problems of those that do not."""
    sources = {}
    problems: list[str] = []
    load = source_loader(project, executor)
    for name in project.config.sources:
        try:
            sources[name] = with_overwritten_marked(project, load(name))
        except TransientError:
            raise
        except ChurnError as fault:
            problems += fault.problems
    return sources, list(dict.fromkeys(problems))


def tally_history(
    project: Project, sources: dict[str, Source], notes: list[str], today: date, executor: Executor = locally
) -> History:
    streams, coverage, days_of_part = {}, {}, {}
    dated = [source for source in sources.values() if source.config.kind != "attributes"]
    with connect(project) as db:
        for stream in (with_tallies(project, each, executor) for source in dated for each in streams_of(source)):
            streams[stream.key] = stream
            for part, span in zip(stream.parts, day_spans(project, stream), strict=True):
                days_of_part[stream.key, part.fingerprint] = span
            if not stream.follows:
                days = f"select day, sum(row_count)::bigint from {parquet(stream.tallies)} where column_key is null"
                rows_by_day = dict(db.execute(f"{days} group by day order by day").fetchall())
                coverage[stream.source] = Coverage(rows_by_day, sources[stream.source].config.complete_through)
    notes = [*(note for source in sources.values() for note in source.notes), *notes]
    return History(project, sources, streams, coverage, days_of_part, tuple(notes), today)
