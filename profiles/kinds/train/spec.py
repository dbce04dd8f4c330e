"""What a training profile holds."""

from pydantic import Field

from engines.jobs.words import Word, option_words
from profiles.kinds.simulator_settings import Settings
from profiles.schema import OneWord, OptionTable, Spec, chosen


class TrainSpec(Spec):
    script: OneWord = ""
    extra_args: list[OneWord] = []
    megatron: OptionTable = {}
    simulator: Settings = Field(default_factory=Settings)

    @property
    def is_builtin(self) -> bool:
        return isinstance(self.script, str) and self.script.strip().lower() == "builtin"

    @property
    def words(self) -> list[Word]:
        return [*option_words(chosen(self.megatron)), *self.extra_args]
