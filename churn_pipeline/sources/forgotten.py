"""The customers of `churn forget`. Only salted hashes of their ids are kept, to drop their rows on the way in.

Where other sources reach a source by `via`, the keys of its dropped rows are hashed too, and drop rows there in turn.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from churn_pipeline import layout
from churn_pipeline.engine import Connection
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import cached, flush_to_disk, remembered, replacing
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.sources.locate import LocalFile, unchanged
from churn_pipeline.sources.names import fold, header_names
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.stored import DROPPED_KEYS, Metadata, Stored

AS_ID = r"regexp_replace(tidy({}::varchar), '\.0+$', '')"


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

    def hash(self, text: str) -> str:
        return hashlib.sha256((self.salt + text).encode()).hexdigest()

    def among(self, rows: str, customer: str, is_lowercased: bool, tidied: str = "{}") -> str:
        """SQL for the values of `customer` that are forgotten. Each is hashed only once."""
        written, hashes = (f"lower({tidied})", self.lowercase) if is_lowercased else (tidied, self.exact)
        hashed = f"sha256({literal(self.salt)} || {written.format('id')})"
        distinct = f"select {customer} as id from ({rows}) group by 1 offset 0"  # keeps the filter above the grouping
        return f"select id from ({distinct}) where {hashed} in ({', '.join(map(literal, hashes))})"


def add(project: Project, customer_ids: list[str]) -> None:
    old = Forgotten.read(project) or Forgotten(secrets.token_hex(16), [], [])

    def extended(hashes: list[str], ids: Iterable[str]) -> list[str]:
        return sorted({*hashes, *map(old.hash, ids)})

    new = Forgotten(old.salt, extended(old.exact, customer_ids), extended(old.lowercase, map(str.lower, customer_ids)))
    with replacing(project.folder / layout.FORGOTTEN) as unfinished:
        unfinished.write_text(json.dumps(asdict(new)))
        flush_to_disk(unfinished)


@dataclass(frozen=True)
class Terms:
    """All that decides which rows of a source's files are dropped, and what is noted of them."""

    forgotten: Forgotten
    column: str
    is_lowercased: bool
    keys: list[str]  # the columns by which other sources reach this one


def terms(spec: Spec) -> Terms | None:
    if not spec.has_customers or not (forgotten := Forgotten.read(spec.project)):
        return None
    if spec.config.via and spec.forgotten_keys:
        return Terms(Forgotten(forgotten.salt, [], list(spec.forgotten_keys)), spec.config.via.on, True, spec.via_keys)
    if spec.config.customer:
        return Terms(forgotten, spec.config.customer, spec.config.lowercase_ids, spec.via_keys)
    return None


def keys_left_behind(reader: Reader, tables: Sequence[Stored], key: str) -> tuple[str, ...]:
    """Hashes of the values of `key` that only dropped rows had."""
    forgotten, files = Forgotten.read(reader.spec.project), [file for table in tables for file in table.files]
    hashes = {each for file in files for each in Metadata(file).dropped_keys.get(fold(key), [])}
    for table in tables:
        if forgotten and hashes and (column := table.column(key)):
            shared = Forgotten(forgotten.salt, [], sorted(hashes)).among(table.select(), column, True, AS_ID)
            found = reader.run(f"select lower({AS_ID.format('id')}) from ({shared})").fetchall()
            hashes -= {forgotten.hash(each) for (each,) in found}
    return tuple(sorted(hashes))


def drop_from(reader: Reader, staged: Path) -> None:
    if (given := terms(reader.spec)) and (rows := _rows_of_forgotten(reader, staged, given)):
        with replacing(staged) as unfinished:
            _copy(staged, unfinished, given, rows)


def copy_without(reader: Reader, file: LocalFile, content: str) -> Path | None:
    """A copy of a user's Parquet file, if it holds any of them."""
    if not (given := terms(reader.spec)):
        return None
    project, rows = reader.spec.project, partial(_rows_of_forgotten, reader, file.path, given)

    def write(target: Path) -> None:
        with unchanged([file]):
            _copy(file.path, target, given, rows())

    if not remembered(project.cache / "forgotten", (content, given), lambda: bool(rows())):
        return None
    return cached(project.cache / "staged", (content, given), ".parquet", write)


def finds_any(project: Project, query: Callable[[], Connection], inputs: object) -> bool:
    return remembered(project.cache / "forgotten", inputs, lambda: bool(query().fetchall()))


def _rows_of_forgotten(reader: Reader, file: Path, terms: Terms) -> list[tuple]:
    """The position of each, and then its keys."""
    stored = Stored([file], header_names(reader.db.sql(f"from {parquet([file])}").columns), [Metadata(file).rows])
    if not (column := stored.column(terms.column)):
        return []
    ids = terms.forgotten.among(stored.select(), column, terms.is_lowercased, AS_ID)
    keys = "".join(f", lower({AS_ID.format(stored.column(key) or 'null')})" for key in terms.keys)
    return reader.run(f"select position{keys} from ({stored.select()}) where {column} in ({ids})").fetchall()


def _copy(file: Path, target: Path, terms: Terms, dropped: list[tuple]) -> None:
    """Through Arrow, which keeps the file's types and metadata."""
    positions, *values = zip(*dropped, strict=True)
    keys = {
        fold(key): sorted(map(terms.forgotten.hash, set(own) - {None}))
        for key, own in zip(terms.keys, values, strict=True)
    }
    with pq.ParquetFile(file) as stored:
        is_kept, first = np.ones(stored.metadata.num_rows, bool), 0
        is_kept[list(positions)] = False
        schema = stored.schema_arrow
        schema = schema.with_metadata((schema.metadata or {}) | {DROPPED_KEYS: json.dumps(keys)})
        with pq.ParquetWriter(target, schema, use_deprecated_int96_timestamps=Metadata(file).has_int96) as writer:
            for batch in stored.iter_batches(122_880):
                writer.write_batch(batch.filter(is_kept[first : (first := first + len(batch))]))
