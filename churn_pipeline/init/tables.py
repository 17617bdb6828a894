"""The tables behind what users pass to `churn init`: files, folders, globs and databases."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from churn_pipeline.errors import ChurnError
from churn_pipeline.layout import OUTPUT
from churn_pipeline.sources.inputs import JSON_LINES, PARQUET, WORKBOOKS, suffix_of
from churn_pipeline.sources.locate import DELTA_LOG, find_files, table_files
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.objects import as_url

DATA_FILES = (".csv", ".tsv", ".txt", *PARQUET, *WORKBOOKS, *JSON_LINES)
DIALECT_BY_SUFFIX = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
NUMBERING = re.compile(r"\d[\d_-]*\d|\d")
DATED = re.compile(r"(?<!\d)20\d\d([-_]?[01]\d)([-_]?[0-3]\d)?(?!\d)")
GENERATED = re.compile(
    r"[\da-f]{8}-?[\da-f]{4}-?[\da-f]{4}-?[\da-f]{4}-?[\da-f]{12}|^part[-.]\d+\b.*parquet$|^\d{6}_\d+$"
)
LAYER = re.compile(r"^(raw|stg|fct|fact|dim)_|_(daily|raw)$")  # says nothing in a feature's name
EXCERPT_BYTES = 8_000_000
PASSWORD_VARIABLE = "CHURN_DB_PASSWORD"


@dataclass(frozen=True)
class Table:
    name: str
    written: dict[str, str]  # the keys that locate it in churn.toml
    readable: dict[str, str] = field(repr=False)  # the same, with absolute paths and any password
    advice: str = ""
    whole: "Table | None" = None  # given if this is an excerpt of it


def excerpt(table: Table, scratch: Path) -> Table | None:
    """The newest files of a large table, as links in `scratch`."""
    if table.readable.keys() != {"path"} or as_url(table.readable["path"]):
        return None
    files = table_files(Path.cwd(), table.readable["path"])
    newest, size = [], 0
    for file in reversed(files):
        newest.append(file)
        size += file.stat().st_size
        if size >= EXCERPT_BYTES:
            break
    if len(files) <= 3 * len(newest):
        return None
    root, folder = os.path.commonpath(files), scratch / "excerpts" / table.name
    try:
        for file in newest:
            link = folder / file.relative_to(root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    except OSError:  # Windows may allow no links
        return None
    return replace(table, readable={"path": str(folder)}, whole=table)


def find_tables(folder: Path, inputs: list[str]) -> list[Table]:
    tables: list[Table] = []
    files: list[Path] = []
    for given in inputs:
        path = Path(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111 - keeps links and ~x
        if url := as_url(given):
            tables.append(Table(_file_table(folder, path).name, {"path": url}, {"path": url}))
        elif "://" in given:
            tables += _database_tables(folder, given)
        elif dialect := DIALECT_BY_SUFFIX.get(path.suffix.lower()):
            tables += _database_tables(folder, f"{dialect}:///{path}")
        elif path.is_dir():
            datasets = _dataset_folders(path)
            tables += [_file_table(folder, each) for each in datasets]
            files += [file for file in _data_files(path) if not any(map(file.is_relative_to, datasets))]
        elif path.is_file():
            files.append(path)
        elif find_files(Path.cwd(), given):
            tables.append(_file_table(folder, path))
        else:
            raise ChurnError(f"There is no file {given}. Pass files, folders, globs or a database URL.")
    for path in _join_series(list(dict.fromkeys(files))):
        tables += _sheet_tables(_file_table(folder, path), path)
    if not tables:
        raise ChurnError("Found no table to read. Pass CSV, Parquet, JSON Lines or xlsx files, or a database URL.")
    return tables


def _data_files(directory: Path) -> list[Path]:
    found = [file for file in find_files(directory, "**/*") if suffix_of(file) in DATA_FILES]
    return [file for file in found if not file.is_relative_to(directory / OUTPUT)]


def _dataset_folders(directory: Path) -> list[Path]:
    """Folders that are one table each, as Spark, pandas and Delta write them. Their files' names mean nothing."""
    found = set()
    for file in find_files(directory, "**/*"):
        steps = file.relative_to(directory).parts
        marks = [place for place, step in enumerate(steps) if step in (DELTA_LOG, "_SUCCESS") or "=" in step]
        if marks or GENERATED.search(file.name):
            found.add(directory.joinpath(*steps[: marks[0] if marks else -1]))
    outermost = [each for each in found if not any(parent in found for parent in each.parents)]
    return sorted(each for each in outermost if not each.is_relative_to(directory / OUTPUT))


def _join_series(files: list[Path]) -> Iterator[Path]:
    """Files whose paths differ only in their numbers, or a dated one, become a glob that also finds next month's."""
    series: dict[str, list[Path]] = {}
    for file in files:
        series.setdefault(NUMBERING.sub("0", str(file)), []).append(file)
    for members in series.values():
        pattern = Path(*map(_common_pattern, zip(*(member.parts for member in members), strict=True)))
        pattern = pattern.with_name(DATED.sub("[0-9]*", pattern.name))
        is_series = len(members) > 1 or DATED.search(members[0].name)
        if is_series and set(find_files(Path.cwd(), str(pattern))) == set(members):
            yield pattern
        else:
            yield from members


def _common_pattern(names: tuple[str, ...]) -> str:
    escaped = glob.escape(names[0])
    return escaped if len(set(names)) == 1 else NUMBERING.sub("[0-9]*", escaped)


def _file_table(folder: Path, path: Path) -> Table:
    steps = [re.sub(r"\[.*?\]|[*?]", "", step) for step in (path.name.partition(".")[0], *path.parts[-2::-1])]
    words = [re.sub(r"(_?(export|part|\d+))+$", "", snake_case(step, "")) for step in steps if "=" not in step]
    name = next(filter(None, words), "data")
    return Table(_source_name(name), {"path": _relative(path, folder)}, {"path": str(path)})


def whole_folder(folder: Path, tables: list[Table]) -> Table | None:
    """One glob for tables that are all of a folder's files of their format."""
    if any(table.readable.keys() != {"path"} for table in tables):
        return None
    files = {Path(table.readable["path"]) for table in tables}
    first = min(files)
    pattern = Path(glob.escape(str(first.parent)), f"*{first.suffix}")
    return _file_table(folder, pattern) if set(find_files(folder, str(pattern))) == files else None


def _source_name(words: str) -> str:
    return re.sub(r"^[^a-z]+|[^a-z0-9_]", "", LAYER.sub("", snake_case(words))) or "data"


def _relative(path: Path, folder: Path) -> str:
    """Relative if it is in or beside the project, so that the two can move together."""
    return Path(os.path.relpath(path, folder) if path.is_relative_to(folder.parent) else path).as_posix()


def _sheet_tables(table: Table, path: Path) -> list[Table]:
    if suffix_of(path) not in WORKBOOKS:
        return [table]
    path = find_files(Path.cwd(), str(path))[-1]
    from churn_pipeline.sources.workbook import open_workbook, sheet_names

    with open_workbook(path, path.name) as book:
        sheets = sheet_names(book, path.name, None)
    if len(sheets) == 1:
        return [table]
    return [
        Table(_source_name(sheet), table.written | {"sheet": sheet}, table.readable | {"sheet": sheet})
        for sheet in sheets
    ]


def _database_tables(folder: Path, given: str) -> list[Table]:
    import sqlalchemy

    from churn_pipeline import urls
    from churn_pipeline.sources.database import FILE_DATABASES, open_url

    url = open_url(given, Path.cwd(), "The URL")
    with urls.transaction(url, "The URL") as connection:
        inspector = sqlalchemy.inspect(connection)
        names = {*inspector.get_table_names(), *inspector.get_view_names()}
        if url.get_backend_name() == "postgresql":
            # A partitioned table holds the rows of its partitions.
            partitions = "select relname from pg_class where relispartition and pg_table_is_visible(oid)"
            names |= set(inspector.get_materialized_view_names())
            names -= set(connection.exec_driver_sql(partitions).scalars())
    written, advice = without_secrets(given)
    if url.get_backend_name() in FILE_DATABASES and "${" not in given:
        given = f"{url.drivername}:///{url.database}"
        written = f"{url.drivername}:///{_relative(Path(url.database or ''), folder)}"
    return [
        Table(_source_name(name), {"url": written, "table": name}, {"url": given, "table": name}, advice)
        for name in sorted(names)
    ]


def without_secrets(given: str) -> tuple[str, str]:
    """The URL with a variable in place of each secret, and what to say about that."""
    from churn_pipeline.urls import SECRET_OPTION, VARIABLE

    variables = []

    def hide(lead: str, secret: str, variable: str) -> str:
        if VARIABLE.fullmatch(secret):
            return lead + secret
        variables.append(variable)
        return f"{lead}${{{variable}}}"

    def hide_option(option: re.Match[str]) -> str:
        is_secret = SECRET_OPTION.search(option[2])
        return hide(option[1], option[3], f"CHURN_DB_{option[2].upper()}") if is_secret else option[0]

    written = re.sub(r"(://[^:/]*:)([^@]+)(?=@)", lambda found: hide(found[1], found[2], PASSWORD_VARIABLE), given)
    written = re.sub(r"([?&](\w+)=)([^&]+)", hide_option, written)
    listed = " and ".join(dict.fromkeys(variables))
    return written, f"The password is not written down. Set {listed} in the environment." if listed else ""
