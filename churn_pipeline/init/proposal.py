"""A config in the making: each key with the reason for it, written out as commented TOML."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import tomlkit
from tomlkit.items import Item

from churn_pipeline.errors import ChurnError

WIDTH = 100

HEADING = """\
# Written by `churn init`. The comments say what it guessed, and why.
# Look them over, then run `churn check` and `churn score`.

# Times with an offset are converted to this zone. Times without one are taken as local.
timezone = "UTC"
"""

CAMPAIGN = """\
# Without a campaign the riskiest tenth is marked for contact. To rank by expected profit instead,
# remove the # from the lines below and fill in your own figures.
# [campaign]
# customer_value = {value:<7}# what keeping a customer is worth: a number, or SQL over the features
# offer_cost =            # the cost of one retention offer
# save_rate =             # the share of contacted churners who stay, from 0 to 1
# max_contacts =          # how many your team can contact in a month
# cooldown = "3 months"   # how long a contacted customer is left alone
# exclude_when =          # who must not be contacted, as SQL over <source>_<column>
# control_share = 0.2     # left uncontacted, on top of max_contacts, to measure what the calls achieve
"""


@dataclass(frozen=True)
class Entry:
    key: str
    value: object
    why: str
    is_set: bool  # else it is written as a comment, for users to decide

    @property
    def line(self) -> str:
        return f"{self.key} = {on_one_line(self.value).as_string()}"


@dataclass
class Section:
    title: str
    entries: list[Entry] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)

    def set(self, key: str, value: object, why: str = "") -> None:
        self.entries.append(Entry(key, value, why, is_set=True))

    def offer(self, key: str, value: object, why: str = "") -> None:
        self.entries.append(Entry(key, value, why, is_set=False))

    @property
    def values(self) -> dict[str, Any]:
        return {entry.key: entry.value for entry in self.entries if entry.is_set}

    def as_toml(self) -> str:
        lines = [f"[{self.title}]"]
        for question in self.questions:
            lines += comment(f"QUESTION: {question}")
        for entry in self.entries:
            lines += comment(entry.why)
            lines.append(entry.line if entry.is_set else f"# {entry.line}")
        return "\n".join(lines) + "\n"

    def guesses(self) -> list[str]:
        lines = [f"[{self.title}]"]
        for entry in self.entries:
            if entry.is_set:
                written = textwrap.shorten(entry.line, 160, placeholder=" ...")
                lines.append(f"  {written}  # {entry.why}" if entry.why else f"  {written}")
        return lines


@dataclass
class Proposal:
    churn: Section = field(default_factory=lambda: Section("churn"))
    sources: list[Section] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    export: Section = field(default_factory=lambda: Section("export"))
    value_example: str = ""

    @property
    def sections(self) -> list[Section]:
        return [self.churn, *self.sources, *[self.export] * bool(self.export.entries)]

    def leave_out(self, table: str, why: str) -> None:
        self.remarks.append(f"Left out {table}: {why}")


@contextmanager
def asking(section: Section) -> Iterator[None]:
    """A fault in the data does not stop the config from being written: its keys are how it gets settled."""
    try:
        yield
    except ChurnError as fault:
        section.questions += [problem for problem in fault.problems if problem not in section.questions]


def as_toml(proposal: Proposal) -> str:
    noted = ["".join(f"{line}\n" for line in comment(remark)) for remark in proposal.remarks]
    campaign = CAMPAIGN.format(value=f'"{proposal.value_example}"  ' if proposal.value_example else "")
    return "\n".join([HEADING, *(section.as_toml() for section in proposal.sections), *noted, campaign])


def comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, WIDTH, initial_indent="# ", subsequent_indent="# ", break_long_words=False)


def on_one_line(value: Any) -> Item:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: on_one_line(each) for key, each in value.items()})
        return table
    if isinstance(value, str) and '"' in value and value.isprintable() and "'''" not in value:
        # SQL reads better with its double quotes unescaped.
        return tomlkit.string(value, literal=True, multiline="'" in value)
    return tomlkit.item(value)
