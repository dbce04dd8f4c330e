"""A Megatron command line as typed values: the one description of a model and its layout."""

from collections.abc import Sequence
from typing import Any

from engines.findings import Finding
from engines.jobs.words import Expand, Word
from engines.megatron.flags.io import Checkpoints, Data, Logging
from engines.megatron.flags.model import Attention, Model
from engines.megatron.flags.moe import Dispatch, Experts, Router
from engines.megatron.flags.parallel import Parallelism, Pipeline
from engines.megatron.flags.spec import Flag
from engines.megatron.flags.training import Kernels, Memory, Optimizer, Schedule


class MegatronArgs(
    Parallelism,
    Pipeline,
    Model,
    Attention,
    Experts,
    Router,
    Dispatch,
    Schedule,
    Optimizer,
    Memory,
    Kernels,
    Data,
    Checkpoints,
    Logging,
):
    """Each known flag is an attribute. One that is absent or unreadable has its default."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.given: dict[str, list[Word]] = {}  # every flag, known or not, without its dashes
        self.findings: list[Finding] = []
        for name, values in _split(words):
            if name in self.given:
                message = f"--{name} is given more than once; the last counts"
                self.findings.append(Finding("warning", "repeated-flag", message, _keys(name)))
            self.given[name] = values
        for name, values in self.given.items():
            # A variable's value is known only on the node.
            if name in FLAGS and not any(isinstance(value, Expand) for value in values):
                self._read(FLAGS[name], [str(value) for value in values])

    @property
    def errors(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.severity == "error"]

    def _read(self, flag: Flag[Any], words: list[str]) -> None:
        try:
            setattr(self, flag.name.replace("-", "_"), flag.read(words))
        except ValueError as error:
            message = f"--{flag.name} {error}"
            self.findings.append(Finding("error", "flag-value", message, _keys(flag.name)))


FLAGS: dict[str, Flag[Any]] = {
    flag.name: flag
    for group in MegatronArgs.__bases__
    for flag in vars(group).values()
    if isinstance(flag, Flag)
}


def _keys(name: str) -> tuple[str]:
    return (f"megatron.{name}",)


def _split(words: Sequence[Word]) -> list[tuple[str, list[Word]]]:
    """Each flag with the words after it. As in argparse, a name with a space in it is a value."""
    values: list[Word] = []
    flags = []
    for word in words:
        name, equals, value = word.partition("=") if isinstance(word, str) else ("", "", "")
        if name.startswith("--") and " " not in name:
            values = [value] if equals else []
            flags.append((name[2:], values))
        else:
            values.append(word)
    return flags
