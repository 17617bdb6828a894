"""Users' text stays text: in SQL, in TOML and in spreadsheets."""

import json
import re
from collections.abc import Iterable
from datetime import date
from pathlib import Path


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def is_among(value: str, texts: Iterable[object]) -> str:
    """SQL that is never NULL."""
    return f"coalesce({value}, '') in ({', '.join(map(literal, texts))})"


def inline_toml(value: object) -> str:
    match value:
        case dict():
            pairs = [
                f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else inline_toml(key)} = {inline_toml(each)}"
                for key, each in value.items()
            ]
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(inline_toml, value))}]"
        case date():
            return value.isoformat()
        case str() if '"' in value and value.isprintable() and "'''" not in value:
            # SQL reads better with its double quotes unescaped.
            return f"'''{value}'''" if "'" in value else f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def file_literal(path: Path) -> str:
    """A path for DuckDB's readers, which would take `[`, `*` and `?` in it for a pattern."""
    return literal("".join(f"[{letter}]" if letter in "[*?" else letter for letter in str(path)))


def parquet(paths: Iterable[Path]) -> str:
    return f"read_parquet([{', '.join(map(file_literal, paths))}], hive_partitioning = false)"


def csv_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
