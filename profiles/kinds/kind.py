"""A kind of profile, as far as it is needed in order to show and edit one."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from profiles import fields
from profiles.fields import Field
from profiles.values import Key, Values

if TYPE_CHECKING:
    from profiles.kinds.runner import Runner


class Kind:
    def __init__(self, name: str, summary: str, declared: Iterable[Field]) -> None:
        self.name, self.summary = name, summary
        self.declared = {field.key: field for field in declared}

    @property
    def runner(self) -> "Runner":
        """Loaded on demand: pydantic alone would add half again to the dashboard's start."""
        runner: Runner = importlib.import_module(f"profiles.kinds.{self.name}").RUNNER
        return runner

    @property
    def template(self) -> str:
        """The text of a new profile."""
        return (Path(__file__).parents[1] / "templates" / f"{self.name}.toml").read_text("utf-8")

    def knows(self, key: Key) -> bool:
        return key in self.declared or fields.is_open(key)

    def field(self, key: Key) -> Field:
        return self.declared.get(key) or fields.undeclared(key)

    def fields_of(self, values: Values) -> list[Field]:
        """The declared fields, then one for each other key that is set."""
        return [self.field(key) for key in self.declared | values if key != ("format",)]
