"""What a training profile holds."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from engines.jobs.words import Expand, Word, option_words
from engines.megatron import checkout, releases, version
from profiles.core import containers, launching
from profiles.core.schema import OneWord, OptionTable, Spec, Text, chosen
from profiles.core.simulator_settings import Settings

PATH_FLAG = re.compile(r"save|load|tokenizer-model|pretrained-checkpoint|.*-(?:dir|path|file)")
_SET_UP_PATH = re.compile(r"""\bPYTHONPATH=["']?([^\s"';]+)""")
ReleaseName = Annotated[Text, AfterValidator(lambda text: releases.named(text).name)]


class TrainSpec(Spec):
    script: OneWord = ""
    megatron_version: ReleaseName | None = None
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
    def nodes_key(self) -> str | None:
        """What sets the number of nodes, if the launch is written to take any."""
        return None

    @property
    def known_env(self) -> Mapping[str, Word] | None:
        """Set-up lines may export anything, and the built-in trainer asks nothing of it."""
        is_set_up = re.search("CUDA_DEVICE|NVTE_|NCCL_ALGO", "\n".join(self.launch.setup))
        return None if self.is_builtin or is_set_up else self.env

    @cached_property
    def judge(self) -> version.MegatronVersion:
        """The Megatron whose verdict counts."""
        own = version.BUILT_IN if self.is_builtin else checkout.of(self.place)
        if self.megatron_version is None:
            return own
        name = PurePosixPath(self.script).name if isinstance(self.script, str) else ""
        return checkout.as_release(releases.named(self.megatron_version), own, name)

    @property
    def place(self) -> checkout.Place:
        is_a_module = "module" in chosen(self.launch.torchrun)
        script = self.path_of(_as_here(self.script) + ".py" * is_a_module) if self.script else None
        folders = map(self.path_of, [*self.python_path, *["."] * is_a_module])
        return checkout.Place(script, tuple(filter(None, folders)))

    @property
    def python_path(self) -> list[str]:
        set_up = _SET_UP_PATH.findall("\n".join(self.launch.setup))
        words: list[Word] = [*map(Expand, reversed(set_up))] or [Expand("$PYTHONPATH")]
        words = (
            [self.env["PYTHONPATH"], *words[: len(set_up)]] if "PYTHONPATH" in self.env else words
        )
        return [
            part for word in words for part in _as_here(word).split(":") if part and "$" not in part
        ]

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


def _as_here(word: Word) -> str:
    """With this machine's variables, which a job inherits."""
    text = os.path.expandvars(word.template) if isinstance(word, Expand) else word
    return os.path.expanduser(text)  # noqa: PTH111


def last_number(words: tuple[Word, ...]) -> int | None:
    text = words[0] if words and isinstance(words[0], str) else ""
    found = re.fullmatch(r"(?:.*:)?(\d{1,9})", text)
    return int(found[1]) if found else None
