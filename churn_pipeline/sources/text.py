"""The lines of a text file, which may be gzipped."""

import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from churn_pipeline.errors import ChurnError
from churn_pipeline.sources.staging import MAX_LINE_LENGTH

BLOCK_BYTES = 1 << 20
# What the accents and signs of UTF-8 look like in cp1252, as in a file joined from both.
GARBLED = re.compile("[ÂÃÄÅ][\xa0-\xbf]|Ã[Ÿœ–„‰]|â[€‚].")


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def open_bytes(file: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(file)) if is_gzipped(file) else file.open("rb")


def find_encoding(file: Path) -> str:
    """Judged on the first block that is not ASCII, however deep. Decoding is strict after that."""
    with open_bytes(file) as content:
        blocks = iter(lambda: content.read(BLOCK_BYTES) + content.readline(MAX_LINE_LENGTH), b"")
        block = next((block for block in blocks if not block.isascii()), None)
    if block is None:
        return "utf-8"
    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # strict decoding says more than its warning
    whole_units = block + b"\0" * (len(block) % 2)
    return UnicodeDammit(whole_units, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"


def read_lines(file: Path, label: str, encoding: str | None) -> Iterator[str]:
    fix = 'Save it as UTF-8, or set `encoding`, such as encoding = "cp1250".'
    is_guessed = encoding is None
    try:
        encoding = encoding or find_encoding(file)
        with io.TextIOWrapper(open_bytes(file), encoding, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), start=1):
                if len(line) == MAX_LINE_LENGTH:
                    raise ChurnError(f"{label}, line {number:,}: the limit is {MAX_LINE_LENGTH:,} characters.")
                if "\0" in line:
                    raise ChurnError(f"{label}, line {number:,}, is not text in {encoding}. {fix}")
                if is_guessed and encoding == "cp1252" and not line.isascii() and GARBLED.search(line):
                    raise ChurnError(f"{label}, line {number:,}, is UTF-8, but other lines are not. {fix}")
                yield line.lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as fault:
        near = fault.object[max(fault.start - 20, 0) : fault.end + 20]
        raise ChurnError(f"{label} is not all in {encoding}, near {near!r}. {fix}") from None
    except (LookupError, UnicodeError):
        raise ChurnError(f"{label} cannot be read as {encoding}. {fix}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as fault:
        raise ChurnError(f"{label} is not a whole gzip file ({fault}). Export it again.") from None
