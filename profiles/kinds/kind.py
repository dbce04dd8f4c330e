"""A kind of profile, as far as it is needed in order to show and edit one."""

import importlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiles import fields
from profiles.fields import Field
from profiles.values import Key, Values

if TYPE_CHECKING:
    from profiles.kinds.runner import Runner


class Kind:
    def __init__(
        self,
        name: str,
        summary: str,
        declared: Iterable[Field],
        *,
        repeated: Iterable[Field] = (),
        leads_with_its_own: bool = False,
    ) -> None:
        """`repeated` are the fields of tables such as `[model.1]`, keyed without the number."""
        self.name, self.summary = name, summary
        self.declared = {field.key: field for field in declared}
        self.repeated = {field.key: field for field in repeated}
        self.leads_with_its_own = leads_with_its_own  # fields, rather than with the launch's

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
        return key in self.declared or self._is_repeated(key) or fields.is_open(key)

    def field(self, key: Key) -> Field:
        if self._is_repeated(key):
            pattern = self.repeated[key[::2]]
            return replace(pattern, key=key, group=f"{pattern.group} {key[1]}")
        return self.declared.get(key) or fields.undeclared(key)

    def fields_of(self, values: Values) -> list[Field]:
        """Those of each repeated table, the declared ones, and one for each other key set."""
        tables = dict.fromkeys(key[:2] for key in values if self._is_repeated(key))
        of_tables = [(*t, name) for t in tables for table, name in self.repeated if table == t[0]]
        keys = dict.fromkeys([*of_tables, *self.declared, *values])
        return [self.field(key) for key in keys if key != ("format",)]

    def _is_repeated(self, key: Key) -> bool:
        return len(key) == 3 and key[::2] in self.repeated
