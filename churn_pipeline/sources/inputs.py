"""A source's inputs: each file, object or period of a database table, staged as Parquet and surveyed."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import duckdb
from pydantic import TypeAdapter

from churn_pipeline.errors import ChurnError, TransientError, first_line
from churn_pipeline.files import cached
from churn_pipeline.layout import PARTIAL
from churn_pipeline.parallel import Executor, Item, Result, locally
from churn_pipeline.sources import forgotten, objects
from churn_pipeline.sources.delimited import stage_delimited
from churn_pipeline.sources.json_lines import stage_json_lines
from churn_pipeline.sources.locate import content_hash, label_of, partition_values, table_files, unchanged
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.survey import Survey, survey_file
from churn_pipeline.sources.text import is_gzipped

PARQUET = (".parquet", ".pq", ".parq")
WORKBOOKS = (".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson", ".json")
# Files share a connection in batches, as opening one takes longer than a small file does.
FILES_PER_JOB = 18
SURVEYS = TypeAdapter(Survey)


@dataclass(frozen=True)
class Input:
    label: str
    file: Path  # Parquet: the user's own, or staged
    content: str  # changes when the file's content does
    survey: Survey
    is_json: bool = False


def read_inputs(spec: Spec, executor: Executor) -> list[Input]:
    config = spec.config
    if config.path is None:
        from churn_pipeline.sources.database import stage_database

        label = f"table {config.table}" if config.table else spec.key("query")
        return for_each(
            spec, lambda reader, file: survey(reader, label, file, file.stem), stage_database(spec), locally
        )
    if url := objects.as_url(config.path):
        if not (found := objects.find_objects(url)):
            raise ChurnError(f'{spec.key("path")} = "{url}" matches no object.')
        return for_each(spec, read_object, found, executor)
    files = table_files(spec.project.folder, config.path)
    if not files:
        raise ChurnError(
            f'{spec.key("path")} = "{config.path}" matches no file in {spec.project.folder}. '
            'Name a file, or a glob such as "data/*.csv".'
        )
    return for_each(spec, read_file, files, executor)


def for_each(
    spec: Spec, job: Callable[[Reader, Item], Result], items: Sequence[Item], executor: Executor
) -> list[Result]:
    """The job's result for each item, or else the problems of all of them together."""
    batches = [items[first : first + FILES_PER_JOB] for first in range(0, len(items), FILES_PER_JOB)]
    outcomes = [outcome for batch in executor(partial(run_batch, spec, job), batches) for outcome in batch]
    if faults := [outcome for outcome in outcomes if isinstance(outcome, ChurnError)]:
        kind = TransientError if all(isinstance(fault, TransientError) for fault in faults) else ChurnError
        raise kind(*dict.fromkeys(problem for fault in faults for problem in fault.problems))
    return [outcome for outcome in outcomes if not isinstance(outcome, ChurnError)]


def run_batch(spec: Spec, job: Callable[[Reader, Item], Result], items: Sequence[Item]) -> list[Result | ChurnError]:
    """Two at a time, so that one file is hashed or planned while another is scanned."""
    readers = threading.local()

    def attempt(item: Item) -> Result | ChurnError:
        try:
            return job(vars(readers).setdefault("reader", Reader(spec)), item)
        except ChurnError as fault:
            return fault

    if len(items) == 1:
        return [attempt(items[0])]
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(attempt, items))


def read_file(reader: Reader, file: Path) -> Input:
    project = reader.spec.project
    label = label_of(file, project.folder)
    try:
        with unchanged(file, label) as check:
            stored, content = file, content_hash(file, project.cache)
            if not is_parquet(file):

                def write(target: Path) -> None:
                    stage(reader, file, label, target)
                    check()
                    forgotten.drop_from(reader, target)

                recipe = (content, suffix_of(file), reader.spec.layout_keys, forgotten.terms(reader.spec))
                stored = cached(project.cache / "staged", recipe, ".parquet", write)
                content = stored.stem
            elif copy := forgotten.copy_without(reader, file, content, check):
                stored, content = copy, copy.stem
            if partitions := partition_values(label):
                stored = with_partitions(reader, stored, content, partitions, check)
                content = stored.stem
            return replace(survey(reader, label, stored, content, check), is_json=suffix_of(file) in JSON_LINES)
    except (OSError, duckdb.InvalidInputException, duckdb.IOException) as fault:
        raise ChurnError(f"{label} cannot be read: {first_line(fault)}") from None


def read_object(reader: Reader, stored: objects.StoredObject) -> Input:
    """Only what is staged from it is kept, so an unchanged object is not downloaded again."""
    spec, name = reader.spec, Path(stored.url)

    def write(target: Path) -> None:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=PARTIAL) as scratch:
            objects.download(stored, file := Path(scratch, name.name))
            if is_parquet(file):
                file.rename(target)
            else:
                stage(reader, file, stored.url, target)
        forgotten.drop_from(reader, target)

    try:
        file = cached(
            spec.project.cache / "staged", (stored, spec.layout_keys, forgotten.terms(spec)), ".parquet", write
        )
        if partitions := partition_values(stored.url):
            file = with_partitions(reader, file, file.stem, partitions, lambda: None)
        return replace(survey(reader, stored.url, file, file.stem), is_json=name.suffix.lower() in JSON_LINES)
    except (duckdb.InvalidInputException, duckdb.IOException) as fault:
        raise ChurnError(f"{stored.url} cannot be read: {first_line(fault)}") from None


def with_partitions(
    reader: Reader, file: Path, content: str, values: dict[str, str], check: Callable[[], None]
) -> Path:
    """A copy with the columns that Spark and pandas write only as the names of folders."""

    def write(target: Path) -> None:
        stored = pq.ParquetFile(file)
        table, held = stored.read(), set(map(fold, stored.schema_arrow.names))
        for name, value in values.items():
            if fold(name) not in held:
                table = table.append_column(name, pa.repeat(value, len(table)))
        has_int96 = any(column.physical_type == "INT96" for column in stored.schema)
        pq.write_table(table, target, use_deprecated_int96_timestamps=has_int96)
        check()

    import pyarrow as pa
    import pyarrow.parquet as pq

    return cached(reader.spec.project.cache / "staged", (content, values), ".parquet", write)


def is_parquet(file: Path) -> bool:
    """Hive and Athena write Parquet files with no suffix."""
    if file.suffix:
        return suffix_of(file) in PARQUET
    with file.open("rb") as content:
        return content.read(4) == b"PAR1"


def suffix_of(file: Path) -> str:
    return (file.with_suffix("") if is_gzipped(file) else file).suffix.lower()


def stage(reader: Reader, file: Path, label: str, target: Path) -> None:
    stage_format = stage_json_lines if suffix_of(file) in JSON_LINES else stage_delimited
    if suffix_of(file) in WORKBOOKS:
        from churn_pipeline.sources.workbook import stage_workbook

        stage_format = stage_workbook
    elif suffix_of(file) in (".xls", ".xlsb", ".ods", ".numbers", ".zip"):
        raise ChurnError(f"{label} is in a format that is not read. Save the table as xlsx or CSV.")
    stage_format(reader.db, file, label, reader.spec.config, reader.spec.expectations, target)


def survey(reader: Reader, label: str, file: Path, content: str, check: Callable[[], None] = lambda: None) -> Input:
    spec = reader.spec

    def write(target: Path) -> None:
        target.write_bytes(SURVEYS.dump_json(survey_file(reader, file, label)))
        check()

    recipe = (content, spec.expectations, spec.macro_values, spec.config.date_format)
    record = cached(spec.project.cache / "surveys", recipe, ".json", write)
    return Input(label, file, content, SURVEYS.validate_json(record.read_bytes()))
