"""Files in S3, Google Cloud Storage and Azure, through fsspec and each store's usual credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from churn_pipeline.config import STORE_URL
from churn_pipeline.errors import ChurnError, TransientError, first_line
from churn_pipeline.sources.locate import DELTA_LOG, is_bookkeeping, natural_order

EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}
VERSION_FIELDS = ("ETag", "etag", "generation", "LastModified", "last_modified", "updated", "size")
SECRET_VARIABLE = re.compile("SECRET|KEY|TOKEN|PASSWORD|CONNECTION_STRING")


@dataclass(frozen=True)
class StoredObject:
    url: str
    size: int
    version: str  # changes whenever its content does


def as_url(path: str | Path) -> str | None:
    """If it names a store. A `Path` has lost one of the two slashes."""
    match = STORE_URL.match(written := path.as_posix() if isinstance(path, Path) else path)
    return f"{match[1]}://{written[match.end() :]}" if match else None


def find_objects(url: str) -> list[StoredObject]:
    """The object, those that a glob matches, or all in a folder."""
    with _store(url) as (store, path):
        is_glob = re.search(r"[*?\[]", path)
        root = PurePosixPath(path[: is_glob.start()].rpartition("/")[0] if is_glob else path)
        found = store.glob(path, detail=True) if is_glob else store.find(path, detail=True)
        if found and store.exists(f"{root}/{DELTA_LOG}"):
            raise ChurnError(f"{url} is a Delta table, which is read only from a disk. Export it as plain Parquet.")
        return [
            StoredObject(
                f"{url.partition(':')[0]}://{name}",
                found[name]["size"],
                repr([found[name].get(key) for key in VERSION_FIELDS]),
            )
            for name in sorted(found, key=natural_order)
            if found[name]["type"] == "file" and not name.endswith("/")
            if name == path or not (is_bookkeeping(Path(name), Path(root)) or Path(name).name.startswith((".", "~$")))
        ]


def download(stored: StoredObject, target: Path) -> None:
    with _store(stored.url) as (store, path):
        store.get_file(path, str(target))


def upload(file: Path, url: str) -> None:
    with _store(url) as (store, path):
        store.put_file(str(file), path)


def reaches(pattern: str, url: str) -> bool:
    return fnmatch(url, pattern) or url.startswith(f"{pattern.rstrip('/')}/")


@contextmanager
def _store(url: str) -> Iterator[tuple[Any, str]]:
    """Each store's library has faults of its own. They come out as ours, with no secret in them."""
    import fsspec

    try:
        yield fsspec.url_to_fs(url, use_listings_cache=False)
        return
    except ChurnError:
        raise
    except ImportError:
        extra = EXTRAS[url.partition(":")[0]]
        raise ChurnError(f"{url} needs the extra `{extra}`. In the clone, run: pip install '.[{extra}]'") from None
    except Exception as fault:
        said = f"{type(fault).__name__}: {first_line(fault)}"
    for name, secret in os.environ.items():
        if SECRET_VARIABLE.search(name) and len(secret) > 5:
            said = said.replace(secret, "***")
    kind = TransientError if re.search("Connect|Timeout|SlowDown", said) else ChurnError
    raise kind(f"{url}: the store said: {re.sub(r'[?][^ ]+', '', said)}")
