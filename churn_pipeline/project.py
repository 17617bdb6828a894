"""A project: a folder, its `churn.toml` and the places where results go."""

import difflib
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from churn_pipeline import layout
from churn_pipeline.config import Config, sections
from churn_pipeline.errors import ChurnError


@dataclass(frozen=True)
class Project:
    folder: Path
    config: Config
    other_record: Path | None = field(default=None, kw_only=True)  # a folder whose `warehouse/` stands in for its own

    @classmethod
    def open(cls, folder: str | Path, file: Path | None = None) -> "Project":
        """`file` stands in for the folder's own churn.toml."""
        folder = Path(folder).expanduser().resolve()
        file = file or folder / layout.CONFIG
        try:
            return cls(folder, Config.model_validate(tomllib.loads(file.read_text("utf-8-sig"))))
        except (FileNotFoundError, NotADirectoryError):
            raise ChurnError(f"There is no {file}. Write one with `churn init`, or pass --project.") from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as fault:
            raise ChurnError(f"{file} is not TOML in UTF-8: {fault}") from None
        except ValidationError as fault:
            raise ChurnError(*(_describe(each, file.name) for each in fault.errors())) from None

    @property
    def record(self) -> Path:
        """The folder whose `warehouse/` a run reads and writes."""
        return self.other_record or self.folder

    def pointed_at(self, record: Path) -> "Project":
        """It shares the cache, and leaves the company's database alone."""
        return Project(self.folder, self.config.model_copy(update={"publish": None}), other_record=record)

    def customer_id(self, typed: str) -> str:
        """An id that a user typed, as the record holds it."""
        return typed.strip().lower() if self.config.sources[self.config.churn.source].lowercase_ids else typed.strip()

    @property
    def cache(self) -> Path:
        return self.folder / layout.CACHE


def _describe(fault: ErrorDetails, file_name: str = layout.CONFIG) -> str:
    where = ".".join(str(step) for step in fault["loc"] if "[" not in str(step) and "-float" not in str(step))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        keys = {key for section in sections() for key in section.model_fields}
        close = difflib.get_close_matches(str(fault["loc"][-1]), sorted(keys), n=1)
        message = f"unknown key; did you mean `{close[0]}`?" if close else "unknown key; remove it"
    elif fault["type"] == "missing":
        message = "this key is required"
    return ": ".join(filter(None, [file_name, where, message]))
