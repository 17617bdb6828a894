"""JSON Lines: one object a line. The keys of nested objects become columns such as `plan.name`."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import duckdb

from churn_pipeline.config import SourceConfig
from churn_pipeline.engine import Connection, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.quoting import file_literal
from churn_pipeline.sources.names import fold, header_names
from churn_pipeline.sources.staging import MAX_LINE_LENGTH, check_width, scratch_beside, write_staged
from churn_pipeline.sources.text import is_gzipped, read_lines

KeyPath = tuple[str, ...]


def stage_json_lines(
    db: Connection, file: Path, label: str, config: SourceConfig, expected: Collection[str], target: Path
) -> None:
    if not config.encoding:
        # DuckDB reads a regular file many times faster than Python, and fails on the others.
        with suppress(duckdb.Error, UnicodeError):
            return _stage_objects(db, file, label, config.decimal, target)
    with scratch_beside(target) as regular:
        with regular.open("w", encoding="utf-8", errors="replace") as text:
            text.writelines(_checked_lines(file, label, config.encoding))
        try:
            return _stage_objects(db, regular, label, config.decimal, target)
        except duckdb.InvalidInputException as fault:
            raise ChurnError(f"{label} is not JSON Lines: {str(fault).partition(', at ')[2]}") from None


def _checked_lines(file: Path, label: str, encoding: str | None) -> Iterator[str]:
    for number, line in enumerate(read_lines(file, label, encoding), start=1):
        if not line.strip():
            continue
        with suppress(ValueError, RecursionError):
            if isinstance(json.loads(line), dict):
                yield line.strip() + "\n"
                continue
        raise ChurnError(
            f"{label}, line {number:,}, is not a JSON object: {line.strip()[:100]}. Write one object a line."
        )


def _stage_objects(db: Connection, file: Path, label: str, decimal: str | None, target: Path) -> None:
    objects = (
        f"read_ndjson_objects({file_literal(file)}, maximum_object_size = {MAX_LINE_LENGTH}, "
        f"compression = '{'gzip' if is_gzipped(file) else 'uncompressed'}', hive_partitioning = false)"
    )
    paths = sorted(set(_key_paths(db, objects, (), label)))
    # A key whose letter case drifts from line to line is still one column.
    spellings: dict[str, list[KeyPath]] = {}
    for path in paths:
        spellings.setdefault(fold(".".join(path)), []).append(path)
    names = header_names([".".join(same[0]) for same in spellings.values()] or [""])
    places = [[paths.index(path) + 1 for path in same] for same in spellings.values()] or [[1]]
    select = render(
        "sources/json_values",
        objects=objects,
        pointers=[_pointer(path) for path in paths] or ["/none"],
        columns=dict(zip(names, places, strict=True)),
        decimal=decimal,
    )
    write_staged(db, select, target)


def _pointer(path: KeyPath) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def _key_paths(db: Connection, objects: str, parent: KeyPath, label: str) -> Iterator[KeyPath]:
    """The keys that any line has below `parent`, however deep in the file."""
    keys = db.execute(render("sources/json_keys", objects=objects, parent=_pointer(parent))).fetchall()
    check_width(label, len(keys))
    for key, holds_objects, holds_values in keys:
        if holds_objects and len(parent) < 2:
            yield from _key_paths(db, objects, (*parent, key), label)
        if holds_values or not holds_objects or len(parent) == 2:
            yield (*parent, key)
