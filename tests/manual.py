"""The manual's examples, for tests to run as written."""

import re
import shlex
from pathlib import Path

from projects import churn

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page, starting):
    """The page's shell lines that start so, less their comments."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith(starting)]
    assert lines, f"{page} has no command that starts with {starting!r}"
    return [line.partition("  #")[0].strip() for line in lines]


def run(lines):
    return "".join(churn(*shlex.split(line)[1:]) for line in lines)
