"""A run's summary, shown in Prefect's UI."""

import re
import string
from collections.abc import Iterable

from prefect.artifacts import create_markdown_artifact

from churn_pipeline.flows.connection import is_temporary
from churn_pipeline.project import Project


def show_in_prefect(project: Project, lines: Iterable[str]) -> None:
    if not is_temporary.get():
        key = re.sub("[^a-z0-9]+", "-", f"churn {project.folder.name.lower()} summary")
        create_markdown_artifact("\n\n".join(map(as_plain_markdown, lines)), key=key)


def as_plain_markdown(line: str) -> str:
    """Column names and categories come from users' data, so none may become a link or a tag."""
    return "".join(f"\\{mark}" if mark in string.punctuation else mark for mark in " ".join(line.split()))
