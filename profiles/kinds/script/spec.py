"""What a script's profile holds."""

import re
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from profiles.core.schema import OneWord, OptionTable, Spec, Text, VariableName
from profiles.core.simulator_settings import Settings
from profiles.kinds.script import opening
from profiles.kinds.train.spec import ReleaseName


def _input(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*|[1-9][0-9]{0,2}", name):
        raise ValueError("is neither a variable's name nor a number from 1 to 999")
    return name


class ScriptSpec(Spec):
    source: Text
    megatron_version: ReleaseName | None = None
    copies: Text | None = None
    log_suffix: Annotated[str, Field(pattern=r"^[\w.+-]{0,200}$")] = ""
    vars: dict[Annotated[str, AfterValidator(_input)], Text] = {}
    extra_args: list[OneWord] = []
    megatron: OptionTable = {}
    removed_env: list[VariableName] = []  # those that are `false` in [env]
    simulator: Settings = Field(default_factory=Settings)

    @model_validator(mode="before")
    @classmethod
    def _part_env(cls, values: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(env := values.get("env"), dict):
            return values
        kept = {name: value for name, value in env.items() if value is not False}
        return {**values, "env": kept, "removed_env": [name for name in env if name not in kept]}

    @cached_property
    def opened(self) -> opening.Source:
        """Raises UserError if the script cannot be read."""
        return opening.source(self.source, self.launch.cwd, self.vars, self.copies)
