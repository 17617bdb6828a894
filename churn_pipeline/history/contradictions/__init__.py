"""Where the data contradict the config, such as a cancelled subscription that never ends.

One that changes who is active or who churned stops a run, until one of its remedies is in the config.
`churn init` takes a remedy itself where only one makes sense, and else asks.
"""

import tomllib
from dataclasses import asdict
from functools import partial
from pathlib import Path

from churn_pipeline.engine import connect
from churn_pipeline.files import cached
from churn_pipeline.history.contradictions.behaviour import Behaviour
from churn_pipeline.history.contradictions.dates import Dates
from churn_pipeline.history.contradictions.endings import Endings
from churn_pipeline.history.contradictions.ids import Ids
from churn_pipeline.history.contradictions.inspection import FEW, MAX_STATUSES, Contradiction, Remedy
from churn_pipeline.history.contradictions.survivors import Survivors
from churn_pipeline.project import Project
from churn_pipeline.quoting import inline_toml
from churn_pipeline.sources.source import Source

__all__ = ["FEW", "MAX_STATUSES", "Contradiction", "Remedy", "find_contradictions"]


def find_contradictions(project: Project, sources: dict[str, Source]) -> list[Contradiction]:
    config = project.config
    defining = sources.get(config.churn.source)
    if not defining or not defining.rows:
        return []

    def write(source: Source, target: Path) -> None:
        with connect(project) as db:
            ids, endings, dates, survivors, behaviour = (
                kind(db, project, source, defining) for kind in (Ids, Endings, Dates, Survivors, Behaviour)
            )
            # A status that disagrees with the ends would show in the dates too.
            by_status = list(endings.findings())
            by_date = [] if any(each.stops for each in by_status) else dates.findings()
            findings = [*ids.findings(), *by_status, *by_date, *survivors.findings(), *behaviour.findings()]
        target.write_text(f"findings = {inline_toml(list(map(asdict, findings)))}", "utf-8")

    found = []
    for source in sources.values():
        contents = [(each.config, [part.fingerprint for part in each.parts]) for each in (source, defining)]
        inputs = (source.name, config.churn, config.campaign and config.campaign.exclude_when, contents)
        file = cached(project.cache / "contradictions", inputs, ".toml", partial(write, source))
        for each in tomllib.loads(file.read_text("utf-8"))["findings"]:
            found.append(Contradiction(**each | {"remedies": [Remedy(**remedy) for remedy in each["remedies"]]}))
    has_cause = any(each.stops and each.source == defining.name for each in found)
    return [each for each in found if not (each.is_symptom and has_cause)]
