"""Database URLs: passwords come from the environment and go nowhere else."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path
from urllib.parse import quote

import sqlalchemy
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from churn_pipeline.errors import ChurnError, TransientError

VARIABLE = re.compile(r"\$\{(\w+)\}")
SECRET_OPTION = re.compile("pass|pwd|secret|token|key|odbc_connect", re.IGNORECASE)
PASSING = re.compile(
    "refused|timed? ?out|starting up|shutting down|recovery mode|closed the connection|terminating"
    "|is the server running|can't connect|lost connection|gone away|too many|locked|deadlock|resolve host",
    re.IGNORECASE,
)


def resolve(written: str, folder: Path, key: str) -> sqlalchemy.URL:
    """The URL at `key` of the config, with each `${NAME}` read from the environment."""

    def value(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise ChurnError(f"{key} needs the environment variable {variable[1]}, which is not set.")
        before, after = written[: variable.start()], written[variable.end() :]
        is_password = re.search("://[^/@]*:[^/@]*$", before) and re.match("[^/?]*@", after)
        is_option = re.search("[?&][^=&]+=[^&]*$", before)
        return quote(os.environ[variable[1]], safe="") if is_password or is_option else os.environ[variable[1]]

    try:
        url = sqlalchemy.make_url(VARIABLE.sub(value, written))
    except (ArgumentError, ValueError):
        raise ChurnError(f"{key} is not a URL of the form postgresql://user@host/database.") from None
    if "@" in (url.host or ""):
        raise ChurnError(f"{key} has an @ in its password; write it as %40.")
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername in ("mysql", "mariadb") and not find_spec("MySQLdb"):
        return url.set(drivername=f"{url.drivername}+pymysql")
    if url.get_backend_name() in ("sqlite", "duckdb") and url.database:
        return url.set(database=str(folder / url.database))
    return url


@contextmanager
def transaction(url: sqlalchemy.URL, key: str) -> Iterator[sqlalchemy.Connection]:
    """One transaction. The database's faults come out as ours, with no password in them."""
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, hide_parameters=True)
    except (ImportError, NoSuchModuleError) as fault:
        raise ChurnError(f"{key} needs a database driver that is not installed: {fault}") from None
    try:
        with engine.begin() as connection:
            yield connection
        return
    except (sqlalchemy.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as fault:
        said = " ".join(str(getattr(fault, "orig", fault)).split())
    # Raised out here so that the driver's exception, which may hold the password, is not its context.
    kind = TransientError if PASSING.search(said) else ChurnError
    for secret in sorted(filter(None, _secrets(url)), key=len, reverse=True):
        said = said.replace(secret, "***")
    raise kind(f"{key}: the database said: {said}")


def _secrets(url: sqlalchemy.URL) -> Iterator[str]:
    """An & that is written out in a password makes the rest of it look like more options."""
    yield str(url.password or "")
    options = list(dropwhile(lambda option: not SECRET_OPTION.search(option[0]), url.normalized_query.items()))
    yield from (name for name, _ in options[1:])
    yield from (value for _, values in options for value in values)
