"""A Megatron command line as typed values: the one description of a model and its layout."""

import re
from collections.abc import Sequence
from typing import Any, cast

from engines.findings import Finding, Fix, Severity
from engines.jobs.words import Expand, Word
from engines.megatron.flags import catalogue
from engines.megatron.flags.io import Checkpoints, Data, Logging
from engines.megatron.flags.model import Attention, Model
from engines.megatron.flags.moe import Dispatch, Experts, Router
from engines.megatron.flags.parallel import Parallelism, Pipeline
from engines.megatron.flags.spec import Flag
from engines.megatron.flags.training import Kernels, Memory, Optimizer, Schedule

# argparse takes these for flags: all that start with a dash but -1 and -0.5, so -1e-3 too.
_DASHED = re.compile(r"-(?!\d+$|\d*\.\d+$)[^ ]+")
_JOINED = re.compile(r"--([^ =]+)=(.*)", re.DOTALL)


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
    """Each flag in FLAGS is an attribute, with its default if it is absent.

    Reading one whose value is unreadable, or comes from a variable, raises Undecided.
    """

    def __init__(self, words: Sequence[Word]) -> None:
        self.given: dict[str, list[Word]] = {}  # every flag, known or not, in order of last use
        self.undecided = set()
        self.findings: list[Finding] = []
        flags, strays = _split(words)
        for name, values in flags:
            if self.given.pop(name, None) is not None:
                self._report("warning", "repeated-flag", name, "is repeated; the last counts")
            self.given[name] = values
            self._read(name, values)
        if literal := [word for word in strays if isinstance(word, str)]:
            message = f"{literal[0]!r} belongs to no flag"
            self.findings.append(Finding("error", "stray-word", message, ("extra_args",)))
        self.variable_words = [word for word in strays if isinstance(word, Expand)]

    @property
    def errors(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.severity == "error"]

    def _read(self, name: str, values: list[Word]) -> None:
        flag = FLAGS.get(name) or catalogue.flag(name)
        if flag is None:
            self._report_unknown(name, values)
        elif Expand in map(type, values):
            self._forget(name, is_undecided=True)
        else:
            words = cast(list[str], values)
            try:
                value = flag.read(words)
                if flag.attribute:
                    setattr(self, flag.attribute, value)
                self.undecided.discard(name)
            except ValueError as error:
                self._forget(name, is_undecided=True)
                self._report("error", "flag-value", name, str(error), _mended(flag, words))

    def _forget(self, name: str, *, is_undecided: bool) -> None:
        vars(self).pop(name.replace("-", "_"), None)
        (self.undecided.add if is_undecided else self.undecided.discard)(name)

    def _report_unknown(self, name: str, values: list[Word]) -> None:
        text = "is not a flag of Megatron 0.21, though a fork or another version may have it"
        fix: Fix = {}
        if meant := catalogue.likely_meant(name):
            text = f"is not a flag of Megatron 0.21; did you mean --{meant}?"
            if meant not in self.given and len(values) < 2 and Expand not in map(type, values):
                fix = {key_of(name): None, key_of(meant): str(values[0]) if values else True}
        self._report("warning", "unknown-flag", name, text, fix)

    def _report(
        self, severity: Severity, rule: str, name: str, text: str, fix: Fix | None = None
    ) -> None:
        finding = Finding(severity, rule, f"--{name} {text}", (key_of(name),), fix or {})
        if finding not in self.findings[-20:]:
            self.findings.append(finding)


FLAGS: dict[str, Flag[Any]] = {
    flag.name: flag
    for group in MegatronArgs.__bases__
    for flag in vars(group).values()
    if isinstance(flag, Flag)
}


def key_of(flag: str) -> str:
    return f"megatron.{flag}"


def _mended(flag: Flag[Any], words: list[str]) -> Fix:
    """The choice that the word starts with, whatever its case: alltoall for alltoall_seq."""
    if len(words) == 1:
        typed = words[0].lower()
        for choice in flag.choices:
            if typed.startswith(choice.lower()) or choice.lower().startswith(typed):
                return {key_of(flag.name): choice}
    return {}


def _split(words: Sequence[Word]) -> tuple[list[tuple[str, list[Word]]], list[Word]]:
    """Each flag with the words after it, and the words that argparse would give to none."""
    flags: list[tuple[str, list[Word]]] = []
    strays: list[Word] = []
    name, values = "", strays
    for word in words:
        if isinstance(word, Expand):
            if joined := _JOINED.fullmatch(word.template):
                flags.append((joined[1], [Expand(joined[2])]))
                name, values = "", strays
            else:
                (strays if name in _SWITCHES else values).append(word)
        elif word[:1] != "-":
            values.append(word)
        elif word[:2] == "--" and "=" not in word and " " not in word and word != "--":
            name, values = word[2:], []
            flags.append((name, values))
        elif joined := _JOINED.fullmatch(word):
            flags.append((joined[1], [joined[2]]))
            name, values = "", strays
        else:
            (strays if catalogue.flag(name) and _DASHED.fullmatch(word) else values).append(word)
    return flags, strays


_SWITCHES = {name for name, flag in FLAGS.items() if flag.value_type is bool}
