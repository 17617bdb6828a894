"""The lines of a text file, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from churn_pipeline.errors import ChurnError
from churn_pipeline.sources.staging import MAX_LINE_LENGTH

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def open_bytes(file: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(file)) if is_gzipped(file) else file.open("rb")


def read_lines(file: Path, label: str, encoding: str | None) -> Iterator[str]:
    import charset_normalizer

    unreadable = ChurnError(
        f"{label} is not text in {encoding or 'UTF-8, UTF-16 or cp1252'}. "
        'Save it as UTF-8, or set `encoding`, such as encoding = "cp1250".'
    )
    try:
        with open_bytes(file) as content:
            raw = content.read()
        # Tables are full of signs and digits, which the default threshold takes for a wrong decoding.
        decoded = (
            raw.decode(encoding)
            if encoding
            else charset_normalizer.from_bytes(
                raw, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
            ).best()
        )
    except (LookupError, UnicodeError):
        raise unreadable from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as fault:
        raise ChurnError(f"{label} is not a whole gzip file ({fault}). Export it again.") from None
    if decoded is None or "\0" in str(decoded):
        raise unreadable
    for number, line in enumerate(io.StringIO(str(decoded), newline=""), start=1):
        if len(line) >= MAX_LINE_LENGTH:
            raise ChurnError(f"{label}, line {number:,}: the limit is {MAX_LINE_LENGTH:,} characters.")
        yield line.lstrip("\ufeff").rstrip("\x1a")
