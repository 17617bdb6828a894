"""What a month's scores were made from, so that a backfill can tell which months still stand."""

from datetime import date

from churn_pipeline import layout
from churn_pipeline.files import code_version, digest
from churn_pipeline.history.history import History
from churn_pipeline.history.snapshots import snapshots
from churn_pipeline.model.store import written_with
from churn_pipeline.model.user_code import user_code_version
from churn_pipeline.warehouse.read import stored


def inputs_digest(history: History, cutoff: date) -> str:
    """Of everything that a cutoff's model can depend on. Files that begin after it play no part."""
    project = history.project
    parts = [
        history.parts_before(source.key, cutoff) if source.key in history.streams else source.parts
        for source in history.sources.values()
    ]
    features = sorted((project.folder / layout.USER_FEATURES).glob("*.sql"))
    lists = "select run_id from lists where cutoff_date < $1 group by run_id order by run_id"
    return digest(
        code_version(),
        written_with(),
        cutoff,
        project.config.model_dump(include={"timezone", "churn", "sources", "campaign", "model"}),
        [[part.fingerprint for part in own] for own in parts],
        [file.read_bytes() for file in features],
        user_code_version(project),
        [[each.path.name for each in snapshots(project, source, cutoff)] for source in history.sources.values()],
        stored(project.folder, lists, [cutoff]),
    )
