"""`churn explain`: one customer's timeline, risk history, reasons and revenue curve."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.parallel import meanwhile
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.warehouse.read import open_warehouse, records

if TYPE_CHECKING:
    from churn_pipeline.sources.source import Source

SHOWN = ("cutoff", "risk", "risk rank", "action", "run", "outcome")


@dataclass(frozen=True)
class Story:
    headline: str
    reasons: list[str]
    risks: list[dict[str, Any]]
    timeline: list[dict[str, Any]]
    curve: list[dict[str, Any]] = field(default_factory=list)  # by month of the revenue horizon


@dataclass(frozen=True)
class Lookup:
    """What the warehouse holds of a customer. The sources and the model are slow to load, so they come later."""

    project: Project
    customer_id: str
    scores: list[dict[str, Any]]  # newest first
    months: list[dict[str, Any]]

    @classmethod
    def of(cls, project: Project, written_id: str) -> "Lookup":
        customer_id = project.customer_id(written_id)
        with open_warehouse(project.record) as db:
            scores = _rows(db, render("commands/risk_history"), customer_id)
            months = _rows(db, render("revenue/customer_curve"), customer_id, scores[0]["cutoff"]) if scores else []
        return cls(project, customer_id, scores, months)

    def headline(self) -> str:
        if self.scores:
            return _describe(self.customer_id, self.scores[0])
        if not self._happenings:
            raise ChurnError(
                f"No source or score has the customer `{self.customer_id}`, or they were forgotten. "
                "Ids are text: 007 is not 7."
            )
        if self.project.config.churn.is_dated:
            return f"{self.customer_id} was not active at any scored cutoff."
        return f"{self.customer_id} has a label, so was learned from and not scored."

    def stored_reasons(self) -> list[str]:
        return [each for score in self.scores[:1] for each in score["reasons"] if each]

    def risks(self) -> list[dict[str, Any]]:
        return [{key: row[key] for key in SHOWN} for row in self.scores]

    def curve(self) -> list[dict[str, Any]]:
        return [{key: value for key, value in month.items() if value is not None} for month in self.months]

    def from_sources(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The timeline, and the reasons of a scored customer who has none stored."""
        _ = self._sources  # first, so that two threads never import at once
        with meanwhile(lambda: [row for row in self._happenings if row["day"]]) as timeline:
            is_untold = self.scores and not self.stored_reasons()
            reasons = _reasons_from_model(self.project, self.scores[0], self.customer_id) if is_untold else []
            return timeline(), reasons

    @cached_property
    def _sources(self) -> "list[Source]":
        from churn_pipeline.history.shapes import source_loader

        return list(map(source_loader(self.project), self.project.config.sources))

    @cached_property
    def _happenings(self) -> list[dict[str, Any]]:
        """Newest first. Attributes have no day."""
        rows = [row for source in self._sources for row in _happenings_in(self.project, source, self.customer_id)]
        return sorted(rows, key=lambda row: row["day"] or date.min, reverse=True)


def explain_customer(project: Project, written_id: str) -> Story:
    lookup = Lookup.of(project, written_id)
    headline, (timeline, reasons) = lookup.headline(), lookup.from_sources()
    return Story(headline, lookup.stored_reasons() or reasons, lookup.risks(), timeline, lookup.curve())


def _describe(customer_id: str, score: dict[str, Any]) -> str:
    detail = score["exclusion_reason"] or (score["contact_rank"] and f"call number {score['contact_rank']:,}")
    line = f"{customer_id} at {score['cutoff']}: {score['risk']} risk, ranked {score['risk rank']:,} by risk."
    if score["expected_profit"] is not None:
        line += f" Value {score['customer_value']:,.0f}; a contact is expected to earn {score['expected_profit']:,.0f}."
    elif score["customer_value"] is not None:
        line += f" Value {score['customer_value']:,.0f}."
    return f"{line} Action: {score['action']}{f' ({detail})' if detail else ''}."


def _reasons_from_model(project: Project, score: dict[str, Any], customer_id: str) -> list[str]:
    """Only where the stored model gives the published score again."""
    from churn_pipeline.features.feature import REASON_FACTS
    from churn_pipeline.features.plan import plan_features
    from churn_pipeline.history.cohort import closed_windows
    from churn_pipeline.history.history import load_history
    from churn_pipeline.model.reasons import reasons
    from churn_pipeline.model.store import load_model
    from churn_pipeline.training import row_to_score

    history = load_history(project, date.max)
    if (rows := row_to_score(history, cutoff := score["cutoff"], customer_id)).empty:
        return [f"The sources no longer show this customer as active at {cutoff}."]
    closed = [window.cutoff for window in closed_windows(history, cutoff)]
    model, plan = load_model(history.project, score["model_id"]), plan_features(history, cutoff, closed)
    if not model:
        return ["The model behind this score is no longer stored, so its reasons cannot be given."]
    if set(model.encoder.names) <= set(plan.everything):
        names = [*model.encoder.names, REASON_FACTS]
        features, buckets = plan.for_scoring(names).compute(rows, names), rows.bucket.to_numpy()
        if abs(model.risk(features, buckets)[0] - score["churn_probability"]) < 1e-6:
            return reasons(model, plan.everything, features, buckets).iloc[0].dropna().tolist()
    return ["The data or the config behind this score have changed, so its reasons cannot be given."]


def _happenings_in(project: Project, source: "Source", customer_id: str) -> list[dict[str, Any]]:
    sql = render("commands/timeline", rows=source.sql, kind=source.config.kind, has_notices=source.config.end_known_at)
    with connect(project) as db:
        return [{"day": row["day"], "source": source.name, "what": row["what"]} for row in _rows(db, sql, customer_id)]


def _rows(db: Connection, sql: str, *parameters: object) -> list[dict[str, Any]]:
    """Parameters that Python passes make DuckDB import pandas, which takes longer than the query."""
    db.execute(f"prepare asked as {sql}")
    return records(db, f"execute asked({', '.join(map(literal, parameters))})")
