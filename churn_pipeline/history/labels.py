"""Ready-made labels: which written values mean that a customer churned."""

from churn_pipeline.config import Churn
from churn_pipeline.engine import Connection
from churn_pipeline.quoting import literal
from churn_pipeline.sources.source import Source

YES = ("1", "true", "yes", "y", "t", "churn", "churned")
NO = ("0", "false", "no", "n", "f")
MEANING = "lower(rtrim(_label, '.'))"


def churned_spellings(churn: Churn) -> tuple[str, ...]:
    value = "true" if churn.churned is None else str(churn.churned).strip().lower().rstrip(".")
    return next((spellings for spellings in (YES, NO) if value in spellings), (value,))


def churned_sql(churn: Churn) -> str:
    return f"({MEANING} in ({', '.join(map(literal, churned_spellings(churn)))}))::tinyint"


def label_problems(db: Connection, churn: Churn, source: Source) -> list[str]:
    counts = db.execute(
        f"select {MEANING}, min(_label), count(*) from ({source.sql}) where _label is not null "
        "group by 1 order by 3 desc, 1"
    ).fetchall()
    listed = ", ".join(f'"{written}" ({count:,} rows)' for _, written, count in counts[:6])
    found = f"Column `{churn.label}` of source `{source.name}` holds {listed or 'no values'}"
    others = {meaning for meaning, _, _ in counts} - set(churned_spellings(churn))
    if len(others) == len(counts) > 1:
        return [f"{found}. Set `churned` under [churn] to the value that means churn."]
    if len(others) > 1 and not others <= {*YES, *NO}:
        return [f"{found}. A label has two values: correct or blank the others, or drop them with `where`."]
    return []
