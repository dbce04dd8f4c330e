"""A kind of profile, as far as it is needed in order to show and edit one."""

import importlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from profiles.document import fields
from profiles.document.fields import Field
from profiles.document.values import Key, Values

if TYPE_CHECKING:
    from profiles.core.hooks import KindHooks

_FOLDER = Path(__file__).parents[1] / "kinds"


@dataclass(frozen=True)
class Kind:
    name: str  # also that of its folder
    summary: str
    # The module with its `FIELDS`. It is not the spec if the first frame may show this kind,
    # because pydantic alone would add half again to the dashboard's start.
    keys: str = "spec"

    @cached_property
    def declared(self) -> dict[Key, Field]:
        return {field.key: field for field in self._module(self.keys).FIELDS}

    @cached_property
    def repeated(self) -> dict[Key, Field]:
        """The fields of tables such as `[model.1]`, keyed without the number."""
        return {field.key: field for field in getattr(self._module(self.keys), "REPEATED", ())}

    @property
    def leads_with_its_own(self) -> bool:
        """Whether its own fields are listed before those of the launch."""
        return self.keys == "spec"

    @property
    def hooks(self) -> "KindHooks":
        hooks: KindHooks = self._module("hooks").HOOKS
        return hooks

    @property
    def template(self) -> str:
        """The text of a new profile."""
        return (_FOLDER / self.name / "template.toml").read_text("utf-8")

    def _module(self, name: str) -> ModuleType:
        return importlib.import_module(f"profiles.kinds.{self.name}.{name}")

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
