"""What a training profile holds."""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from engines.jobs.words import Word, option_words
from profiles.core import containers, launching
from profiles.core.schema import OneWord, OptionTable, Spec, chosen
from profiles.core.simulator_settings import Settings

PATH_FLAG = re.compile(r"save|load|tokenizer-model|pretrained-checkpoint|.*-(?:dir|path|file)")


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
        flags = {
            name: tuple(map(launching.with_home, words)) if PATH_FLAG.fullmatch(name) else words
            for name, words in chosen(self.megatron).items()
        }
        return [*option_words(flags), *self.extra_args]

    @property
    def ranks_per_node(self) -> int | None:
        """None if only the node can tell, as with `--nproc-per-node gpu`."""
        return self._count("nproc-per-node", self.launch.procs_per_node)

    @property
    def world_size(self) -> int | None:
        nodes, each = self._count("nnodes", self.launch.nodes), self.ranks_per_node
        return nodes * each if nodes and each else None

    @property
    def known_env(self) -> Mapping[str, Word] | None:
        """Set-up lines may export anything, and the built-in trainer asks nothing of it."""
        is_set_up = any("CUDA_DEVICE" in line or "NVTE_" in line for line in self.launch.setup)
        return None if self.is_builtin or is_set_up else self.env

    def path_of(self, name: str) -> Path | None:
        """Where this machine has a file that a flag names. None if that cannot be told."""
        cwd = launching.working_folder(self)
        return (
            containers.on_the_host(self, cwd, name)
            if self.launch.backend == "slurm"
            else cwd / name
        )

    def _count(self, option: str, otherwise: int) -> int | None:
        """torchrun's own option wins. An elastic job, such as 2:4, is judged at its largest."""
        words = chosen(self.launch.torchrun).get(option)
        if words is None or self.launch.launcher != "torchrun":
            return otherwise
        return last_number(words)


def last_number(words: tuple[Word, ...]) -> int | None:
    text = words[0] if words and isinstance(words[0], str) else ""
    found = re.fullmatch(r"(?:.*:)?(\d{1,9})", text)
    return int(found[1]) if found else None
