"""A config in the making: each key with the reason for it, and the open questions, written as commented TOML."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import Remedy
from churn_pipeline.init.column import Column
from churn_pipeline.quoting import inline_toml

WIDTH = 100
# Puts a question with its possible answers to the user, and returns the place of theirs, if they give one.
Asker = Callable[[str, list[str]], int | None]
Answers = dict[str, dict[str, Any]]  # what each means, and the keys that it sets

HEADING = """\
# Written by `churn init`. The comments say what it guessed, and why.
# Look them over, then run `churn check` and `churn score`.

# Times with an offset are converted to this zone. Times without one are taken as local.
timezone = "UTC"
"""
NO_TRUE_ANSWER = "If none is quite true, edit the values in one, or export what is missing. A near answer misleads."


def ask_nobody(question: str, answers: list[str]) -> None:
    return None


@dataclass
class Section:
    title: str
    asker: Asker = ask_nobody
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    offers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # comments, and keys to write as such
    questions: list[str] = field(default_factory=list)
    assumed: dict[str, Any] = field(default_factory=dict)  # answers to open questions, for trial loads only

    @property
    def trial(self) -> dict[str, Any]:
        return {key: value for key, value in (self.values | self.assumed).items() if key != "unanswered"}

    def is_open(self, key: str) -> bool:
        return key in self.values.get("unanswered", {})

    def would_clash(self, answers: list[Remedy]) -> bool:
        """Whether an open question has an answer that sets one of the same keys, which TOML allows only once."""
        return any(key in keys for _, keys in self.offers for answer in answers for key in answer.keys)

    def set(self, key: str, value: object, why: str = "") -> None:
        value = _by_name(value)
        # An answer replaces the key's line, so it takes the value in.
        for keys in (self.assumed, *(offered for _, offered in self.offers)):
            if key in keys:
                keys[key] = _merged(key, keys[key], value)
        if self.is_open(key):  # to write it would answer the question
            return
        self.values[key] = _merged(key, self.values.get(key), value)
        if why not in self.reasons.setdefault(key, ""):
            self.reasons[key] = f"{self.reasons[key]} {why}".strip()

    def set_all(self, **values: object) -> None:
        for key, value in values.items():
            self.set(key, value)

    def take(self, remedy: Remedy, why: str) -> None:
        for key, value in remedy.keys.items():
            self.set(key, value, why)
            why = ""

    def offer(self, key: str, value: object, why: str = "") -> None:
        self.offers.append((why, {key: value}))

    def note(self, text: str) -> None:
        self.offers.append((text, {}))

    def ask(self, question: str, answers: list[Remedy]) -> bool:
        """Takes the user's answer, or else leaves the question open. Says whether it was answered."""
        if question in self.questions:
            return False
        choice = self.asker(question, [answer.meaning for answer in answers]) if answers else None
        if choice is not None:
            self.take(answers[choice], f"You answered that {answers[choice].meaning}.")
            return True
        self.questions.append(question)
        self.note(f"QUESTION: {question}")
        for answer in answers:
            keys = {key: _merged(key, self.values.get(key), value) for key, value in answer.keys.items()}
            self.offers.append((f"If {answer.meaning}:", keys))
        if answers:
            self.note(NO_TRUE_ANSWER)
        return False

    def ask_among(self, question: str, answers: Answers) -> None:
        """All answers start with the same key. Until it is set runs stop, and the first answer stands in here."""
        remedies = [Remedy(meaning, _by_name(keys)) for meaning, keys in answers.items()]
        if not self.ask(question, remedies):
            for key, value in remedies[0].keys.items():
                self.assume(key, value)
            awaited = next(iter(remedies[0].keys))
            self.values.pop(awaited, None)
            self.set("unanswered", {awaited: question}, "Runs stop until each of these keys is set.")

    def ask_for(self, key: str, question: str, values: Mapping[str, object]) -> None:
        """`values` go by what each means."""
        self.ask_among(question, {meaning: {key: value} for meaning, value in values.items()})

    def choose(self, question: str, answers: Answers, reasons: Mapping[str, str], is_sure: bool = True) -> None:
        """Takes the only answer if it is sure, with the reasons for its keys. Else asks."""
        if len(answers) > 1 or not is_sure:
            self.ask_among(question, answers)
            return
        for key, value in next(iter(answers.values())).items():
            self.set(key, value, reasons.get(key, ""))

    def assume(self, key: str, value: Any) -> None:
        self.assumed[key] = _merged(key, self.trial.get(key), value)

    def as_toml(self) -> str:
        lines = [f"[{self.title}]"]
        for key, value in self.values.items():
            lines += [*_comment(self.reasons[key]), f"{key} = {inline_toml(value)}"]
        for why, keys in self.offers:
            lines += _comment(why)
            for key, value in keys.items():
                replaces = "  # in place of the one above" if key in self.values else ""
                lines.append(f"# {key} = {inline_toml(value)}{replaces}")
        return "\n".join(lines) + "\n"

    def guesses(self) -> list[str]:
        lines = [f"[{self.title}]"]
        for key, value in self.values.items():
            written = textwrap.shorten(f"{key} = {inline_toml(value)}", 160, placeholder=" ...")
            if key != "unanswered":
                lines.append(f"  {written}  # {self.reasons[key]}" if self.reasons[key] else f"  {written}")
        return lines


def _by_name(value: Any) -> Any:
    match value:
        case Column():
            return value.name
        case list():
            return list(map(_by_name, value))
        case dict():
            return {key: _by_name(each) for key, each in value.items()}
    return value


def _merged(key: str, held: object, value: Any) -> object:
    """Lists, tables and filters add to what the key holds. Other values replace it."""
    match held:
        case list():
            return list(dict.fromkeys([*held, *value]))
        case dict() if isinstance(value, dict):
            return held | value
        case str() if key in ("where", "counts_when"):
            return held if value == "true" else f"{held} and {value}"
        case str() if key in ("void_when", "paused_when"):
            return f"{held} or {value}"
    return value


@dataclass
class Proposal:
    churn: Section
    sources: list[Section] = field(default_factory=list)
    others: list[Section] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    campaign: str = ""  # comments only, as no data say what a company's offers cost

    @property
    def sections(self) -> list[Section]:
        return [self.churn, *self.sources, *self.others]

    def leave_out(self, table: str, why: str) -> None:
        self.remarks.append(f"Left out {table}: {why}")

    def summary(self) -> list[str]:
        guesses = [line for section in self.sections for line in section.guesses()]
        questions = [f"Question: {question}" for section in self.sections for question in section.questions]
        waiting = [f"Runs stop until these are answered in {layout.CONFIG}."] if questions else []
        return [*guesses, *self.remarks, *questions, *waiting]

    def as_toml(self) -> str:
        noted = ["".join(f"{line}\n" for line in _comment(remark)) for remark in self.remarks]
        return "\n".join([HEADING, *(section.as_toml() for section in self.sections), *noted, self.campaign])


@contextmanager
def asking(section: Section) -> Iterator[None]:
    """A fault in the data does not stop the config from being written: its keys are how it gets settled."""
    try:
        yield
    except ChurnError as fault:
        for problem in fault.problems:
            section.ask(problem, [])


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, WIDTH, initial_indent="# ", subsequent_indent="# ", break_long_words=False)
