"""The customers of `churn forget`. Only salted hashes of their ids are kept, to drop their rows on the way in."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from churn_pipeline import layout
from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import cached, flush_to_disk, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.sources.locate import LocalFile, unchanged
from churn_pipeline.sources.names import fold, header_names
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.stored import Stored


@dataclass(frozen=True)
class Forgotten:
    salt: str
    exact: list[str]
    lowercase: list[str]  # for sources with `lowercase_ids`

    @classmethod
    def read(cls, project: Project) -> "Forgotten | None":
        file = project.folder / layout.FORGOTTEN
        try:
            return cls(**json.loads(file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise ChurnError(
                f"{file} is damaged, so forgotten customers could be scored again. Restore it from a backup, or "
                "delete it and repeat each `churn forget`."
            ) from None

    def among(self, rows: str, customer: str, is_lowercased: bool, tidied: str = "{}") -> str:
        """SQL for the values of `customer` that are forgotten. Each is hashed only once."""
        written, hashes = (f"lower({tidied})", self.lowercase) if is_lowercased else (tidied, self.exact)
        hashed = f"sha256({literal(self.salt)} || {written.format('id')})"
        distinct = f"select {customer} as id from ({rows}) group by 1 offset 0"  # keeps the filter above the grouping
        return f"select id from ({distinct}) where {hashed} in ({', '.join(map(literal, hashes))})"


def add(project: Project, customer_ids: list[str]) -> None:
    old = Forgotten.read(project) or Forgotten(secrets.token_hex(16), [], [])

    def extended(hashes: list[str], ids: Iterable[str]) -> list[str]:
        return sorted({*hashes, *(hashlib.sha256((old.salt + each).encode()).hexdigest() for each in ids)})

    new = Forgotten(old.salt, extended(old.exact, customer_ids), extended(old.lowercase, map(str.lower, customer_ids)))
    with replacing(project.folder / layout.FORGOTTEN) as unfinished:
        unfinished.write_text(json.dumps(asdict(new)))
        flush_to_disk(unfinished)


def terms(spec: Spec) -> tuple[Forgotten, str, bool] | None:
    """All that decides which rows of the source's files are dropped; None if none are."""
    forgotten, customer = Forgotten.read(spec.project), spec.config.customer
    return (forgotten, customer, spec.config.lowercase_ids) if forgotten and customer and spec.has_customers else None


def drop_from(reader: Reader, staged: Path) -> None:
    if (rows := _rows_of_forgotten(reader, staged)) and (positions := reader.run(rows).fetchall()):
        with replacing(staged) as unfinished:
            _copy(staged, unfinished, positions)


def copy_without(reader: Reader, file: LocalFile, content: str) -> Path | None:
    """A copy of a user's Parquet file, if it holds any of them."""
    project, inputs = reader.spec.project, (content, terms(reader.spec))
    rows = _rows_of_forgotten(reader, file.path)
    if not rows or not finds_any(project, partial(reader.run, rows), inputs):
        return None

    def write(target: Path) -> None:
        with unchanged([file]):
            _copy(file.path, target, reader.run(rows).fetchall())

    return cached(project.cache / "staged", inputs, ".parquet", write)


def finds_any(project: Project, query: Callable[[], Connection], inputs: object) -> bool:
    def write(target: Path) -> None:
        target.write_text(json.dumps(bool(query().fetchall())))

    return json.loads(cached(project.cache / "forgotten", inputs, ".json", write).read_text())


def _rows_of_forgotten(reader: Reader, file: Path) -> str | None:
    if not (given := terms(reader.spec)):
        return None
    forgotten, customer, is_lowercased = given
    names = header_names(reader.db.sql(f"from {parquet([file])}").columns)
    if fold(customer) not in map(fold, names):
        return None
    rows, column = Stored([file], names, [0]).select(), f"c{list(map(fold, names)).index(fold(customer))}"
    ids = forgotten.among(rows, column, is_lowercased, r"regexp_replace(tidy({}::varchar), '\.0+$', '')")
    return f"select position from ({rows}) where {column} in ({ids})"


def _copy(file: Path, target: Path, dropped: list[tuple[int]]) -> None:
    """Through Arrow, which keeps the file's types and metadata."""
    with pq.ParquetFile(file) as stored:
        is_kept, first = np.ones(stored.metadata.num_rows, bool), 0
        is_kept[[position for (position,) in dropped]] = False
        has_int96 = any(column.physical_type == "INT96" for column in stored.schema)
        with pq.ParquetWriter(target, stored.schema_arrow, use_deprecated_int96_timestamps=has_int96) as writer:
            for batch in stored.iter_batches(122_880):
                writer.write_batch(batch.filter(is_kept[first : (first := first + len(batch))]))
