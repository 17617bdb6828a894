"""A source's inputs: its files, objects or periods of a database table, staged as Parquet and surveyed.

A query takes longer to plan than a small file takes to read. So neighbours that are alike form one input, a bundle.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from churn_pipeline.errors import ChurnError, TransientError, first_line
from churn_pipeline.files import cached, digest
from churn_pipeline.layout import PARTIAL
from churn_pipeline.parallel import Executor, Item, Result, locally
from churn_pipeline.sources import forgotten, objects
from churn_pipeline.sources.delimited import first_line_of, stage_delimited, stage_regular
from churn_pipeline.sources.json_lines import stage_json_lines
from churn_pipeline.sources.locate import LocalFile, partition_values, size_of, table_files, unchanged
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.spec import Reader, Spec
from churn_pipeline.sources.stored import Metadata, Stored
from churn_pipeline.sources.survey import Survey, survey_files
from churn_pipeline.sources.text import is_gzipped

PARQUET = (".parquet", ".pq", ".parq")
WORKBOOKS = (".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson", ".json")
NOT_READ = (".xls", ".xlsb", ".ods", ".numbers", ".zip")
BUNDLE_BYTES, BUNDLE_FILES = 12_000_000, 1_000
SURVEYS = TypeAdapter(Survey)


@dataclass(frozen=True)
class Staged:
    """A Parquet file: the user's own, or one made from some of theirs."""

    labels: tuple[str, ...]
    file: Path
    content: str  # changes when the file's content does
    is_json: bool = False
    originals: tuple[LocalFile, ...] = ()  # the user's own, if it is read in place


@dataclass(frozen=True)
class Input:
    labels: tuple[str, ...]
    stored: Stored
    content: str
    survey: Survey
    is_json: bool
    originals: tuple[LocalFile, ...]

    @property
    def label(self) -> str:
        return " to ".join(dict.fromkeys([self.labels[0], self.labels[-1]]))


def read_inputs(spec: Spec, executor: Executor) -> list[Input]:
    config = spec.config
    if (via := config.via) and via.source in spec.project.config.sources and forgotten.Forgotten.read(spec.project):
        target = Spec(spec.project, via.source)
        tables = [input.stored for input in read_inputs(target, executor)]
        spec = replace(spec, forgotten_keys=forgotten.keys_left_behind(Reader(target), tables, via.key or via.on))
    if config.path is None:
        from churn_pipeline.sources.database import stage_database

        label = f"table {config.table}" if config.table else spec.key("query")
        periods = [Staged((label,), file, file.stem) for file in stage_database(spec)]
        read = for_each(spec, _survey_all, _batches(periods, lambda each: size_of(each.file)), locally)
    elif url := objects.as_url(config.path):
        if not (found := objects.find_objects(url)):
            raise ChurnError(f'{spec.key("path")} = "{url}" matches no object.')
        read = for_each(spec, _read_objects, _batches(found, lambda each: each.size), executor)
    elif files := table_files(spec.project.folder, config.path):
        read = for_each(spec, _read_files, _batches(files, size_of), executor)
    else:
        raise ChurnError(
            f'{spec.key("path")} = "{config.path}" matches no file in {spec.project.folder}. '
            'Name a file, or a glob such as "data/*.csv".'
        )
    return list(chain.from_iterable(read))


def _batches(items: Sequence[Item], bytes_of: Callable[[Item], int]) -> list[list[Item]]:
    """From the first on, so that a new file changes only the last batch."""
    batches: list[list[Item]] = []
    room = -1
    for item in items:
        room -= (size := bytes_of(item))
        if room < 0 or len(batches[-1]) == BUNDLE_FILES:
            batches.append([])
            room = BUNDLE_BYTES - size
        batches[-1].append(item)
    return batches


def for_each(
    spec: Spec, job: Callable[[Reader, Item], Result], items: Sequence[Item], executor: Executor
) -> list[Result]:
    """The job's result for each item, or else the problems of all of them together."""
    outcomes = executor(partial(_attempt, spec, job), items)
    if faults := [outcome for outcome in outcomes if isinstance(outcome, ChurnError)]:
        kind = TransientError if all(isinstance(fault, TransientError) for fault in faults) else ChurnError
        raise kind(*dict.fromkeys(problem for fault in faults for problem in fault.problems))
    return [outcome for outcome in outcomes if not isinstance(outcome, ChurnError)]


def _attempt(spec: Spec, job: Callable[[Reader, Item], Result], item: Item) -> Result | ChurnError:
    try:
        return job(Reader(spec), item)
    except ChurnError as fault:
        return fault


def _in_turn(job: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    return list(map(job, items))


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (OSError, pa.ArrowException, duckdb.Error) as fault:
        raise ChurnError(f"{label} cannot be read: {first_line(fault)}") from None


def _read_files(reader: Reader, paths: Sequence[Path]) -> list[Input]:
    files = [LocalFile.at(path, reader.spec.project.folder) for path in paths]
    with unchanged(files):
        runs = [list(run) for _, run in groupby(files, _text_layout)]
        return _survey_all(reader, list(chain.from_iterable(for_each(reader.spec, _stage_run, runs, _in_turn))))


def _text_layout(file: LocalFile) -> object:
    """Equal for text files that one query may be able to stage."""
    suffix = suffix_of(file.path)
    if suffix in (*PARQUET, *WORKBOOKS, *JSON_LINES, *NOT_READ):
        return None
    return first_line_of(file.path), suffix, is_gzipped(file.path), partition_values(file.label)


class _Irregular(Exception):
    """Text files that have to be staged one by one."""


def _stage_run(reader: Reader, files: list[LocalFile]) -> list[Staged]:
    spec = reader.spec

    def write(target: Path) -> None:
        paths = [file.path for file in files]
        with unchanged(files):
            if not stage_regular(reader.db, paths, files[0].label, spec.config, spec.expectations, target):
                raise _Irregular
        forgotten.drop_from(reader, target)

    with suppress(_Irregular, OSError):
        if len(files) > 1 and _text_layout(files[0]) and not _is_parquet(files[0].path):
            contents = [file.content(spec.project.cache) for file in files]
            return [_with_partitions(spec, _staged(spec, [file.label for file in files], contents, write))]
    return for_each(spec, _stage_file, files, _in_turn if suffix_of(files[0].path) in PARQUET else locally)


def _stage_file(reader: Reader, file: LocalFile) -> Staged:
    spec = reader.spec

    def write(target: Path) -> None:
        with unchanged([file]):
            stage(reader, file.path, file.label, target)
        forgotten.drop_from(reader, target)

    with _reading(file.label):
        content = file.content(spec.project.cache)
        if not _is_parquet(file.path):
            staged = _staged(spec, [file.label], content, write)
        elif copy := forgotten.copy_without(reader, file, content):
            staged = Staged((file.label,), copy, copy.stem)
        else:
            staged = Staged((file.label,), file.path, content, originals=(file,))
        return _with_partitions(spec, staged)


def _read_objects(reader: Reader, found: Sequence[objects.StoredObject]) -> list[Input]:
    return _survey_all(reader, for_each(reader.spec, _stage_object, found, locally))


def _stage_object(reader: Reader, stored: objects.StoredObject) -> Staged:
    """Only what is staged from it is kept, so an unchanged object is not downloaded again."""

    def write(target: Path) -> None:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=PARTIAL) as scratch:
            objects.download(stored, file := Path(scratch, Path(stored.url).name))
            if _is_parquet(file):
                file.rename(target)
            else:
                stage(reader, file, stored.url, target)
        forgotten.drop_from(reader, target)

    with _reading(stored.url):
        return _with_partitions(reader.spec, _staged(reader.spec, [stored.url], stored, write))


def _staged(spec: Spec, labels: Sequence[str], content: object, write: Callable[[Path], None]) -> Staged:
    suffix = suffix_of(Path(labels[0]))
    recipe = (content, suffix, spec.layout_keys, forgotten.terms(spec))
    file = cached(spec.project.cache / "staged", recipe, ".parquet", write)
    return Staged(tuple(labels), file, file.stem, is_json=suffix in JSON_LINES)


def _with_partitions(spec: Spec, staged: Staged) -> Staged:
    """A copy with the columns that Spark and pandas write only as the names of folders."""
    if not (values := partition_values(staged.labels[0])):
        return staged

    def write(target: Path) -> None:
        with unchanged(staged.originals), pq.ParquetFile(staged.file) as stored:
            table, held = stored.read(), set(map(fold, stored.schema_arrow.names))
            for name, value in values.items():
                if fold(name) not in held:
                    table = table.append_column(name, pa.repeat(value, len(table)))
            pq.write_table(table, target, use_deprecated_int96_timestamps=Metadata(staged.file).has_int96)

    copy = cached(spec.project.cache / "staged", (staged.content, values), ".parquet", write)
    return replace(staged, file=copy, content=copy.stem, originals=())


def _is_parquet(file: Path) -> bool:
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
    elif suffix_of(file) in NOT_READ:
        raise ChurnError(f"{label} is in a format that is not read. Save the table as xlsx or CSV.")
    stage_format(reader.db, file, label, reader.spec.config, reader.spec.expectations, target)


def _survey_all(reader: Reader, files: Sequence[Staged]) -> list[Input]:
    described = for_each(reader.spec, _describe, files, _in_turn)
    bundles, first = [[files[0]]], described[0]
    for staged, metadata in zip(files[1:], described[1:], strict=True):
        if first.is_like(metadata) and staged.is_json == bundles[-1][0].is_json:
            bundles[-1].append(staged)
        else:
            bundles.append([staged])
            first = metadata
    return for_each(reader.spec, _survey, bundles, locally)


def _describe(_: Reader, staged: Staged) -> Metadata:
    with _reading(staged.labels[0]):
        return Metadata(staged.file)


def _survey(reader: Reader, bundle: Sequence[Staged]) -> Input:
    spec, files = reader.spec, [each.file for each in bundle]
    labels = tuple(label for each in bundle for label in each.labels)
    originals = tuple(file for each in bundle for file in each.originals)
    content = digest([each.content for each in bundle])

    def write(target: Path) -> None:
        try:
            with unchanged(originals), _reading(labels[0]):
                target.write_bytes(SURVEYS.dump_json(survey_files(reader, files, labels)))
        except ChurnError:
            if len(bundle) > 1:  # to name the files that are at fault
                for_each(spec, _survey, [[each] for each in bundle], locally)
            raise

    recipe = (content, spec.expectations, spec.macro_values, spec.config.date_format)
    survey = SURVEYS.validate_json(cached(spec.project.cache / "surveys", recipe, ".json", write).read_bytes())
    stored = Stored(files, [column.name for column in survey.columns], survey.stored_rows)
    return Input(labels, stored, content, survey, bundle[0].is_json, originals)
