"""A Megatron command line as typed values: the one description of a model and its layout."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, cast

from engines.findings import Finding, Fix, Severity
from engines.jobs.words import Expand, Word
from engines.megatron import releases, unknown_flags, version
from engines.megatron.flags import catalogue
from engines.megatron.flags.io import Checkpoints, Data, Logging
from engines.megatron.flags.mixers import Mixers
from engines.megatron.flags.model import Attention, Model
from engines.megatron.flags.moe import Dispatch, Experts, Router
from engines.megatron.flags.parallel import Parallelism, Pipeline
from engines.megatron.flags.spec import Flag, NoSuchChoice
from engines.megatron.flags.training import Kernels, Memory, Optimizer, Schedule
from engines.megatron.version import MegatronVersion

# argparse takes these for flags: all that start with a dash but -1 and -0.5, so -1e-3 too.
_DASHED = re.compile(r"-(?!\d+$|\d*\.\d+$)[^ ]+")
_JOINED = re.compile(r"--([^ =]+)=(.*)", re.DOTALL)


class MegatronArgs(
    Parallelism,
    Pipeline,
    Model,
    Attention,
    Mixers,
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

    def __init__(self, words: Sequence[Word], megatron: MegatronVersion = version.ASSUMED) -> None:
        self.megatron, self.version = megatron, megatron.release.version
        self.defaults = defaults_of(megatron)
        vars(self).update(_default_attributes(megatron))
        self._is_newest = megatron.release is releases.NEWEST and megatron.source_flags is None
        self.given: dict[str, list[Word]] = {}  # every flag, known or not, in order of last use
        self.undecided = set()
        self.findings: list[Finding] = []
        flags, strays = _split(words)
        self._names = {name for name, _ in flags}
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
        modelled = FLAGS.get(name)
        flag = modelled if modelled and self._is_newest else self.megatron.flag(name)
        is_variable = Expand in map(type, values)
        if flag is None:
            severity, text, changes = unknown_flags.of_flag(
                self.megatron, name, values, self._names
            )
            self._report(severity, "unknown-flag", name, text, as_fix(changes))
        elif not is_variable and not self._takes(flag, cast(list[str], values)):
            return
        if is_variable:
            self._forget(name, is_undecided=bool(flag or modelled))
        elif modelled and flag is not modelled:
            self._forget(name, is_undecided=True)
            with suppress(ValueError):  # a fork may have given it another type
                self._set(modelled, _lenient(name).read(cast(list[str], values)))

    def whole_number(self, name: str) -> int | None:
        """The value of a flag that is no attribute, if it is given as one."""
        word = next(iter(self.given.get(name, ())), "")
        return int(word) if isinstance(word, str) and word.isdecimal() and len(word) < 19 else None

    def has_own_choice(self, name: str) -> bool:
        """Whether a flag's value is a fork's, of which no rule knows."""
        words = [word for word in self.given.get(name, []) if isinstance(word, str)]
        flag = self.megatron.release.flag(name) if words else None
        return bool(flag and flag.choices and not {*words} <= {*flag.choices})

    def _takes(self, flag: Flag[Any], words: list[str]) -> bool:
        try:
            self._set(flag, flag.read(words))
        except ValueError as error:
            word = error.word if isinstance(error, NoSuchChoice) else None
            if word and unknown_flags.may_be_a_choice(self.megatron, flag, word, self._names):
                text = f"{word} is not a choice of {self.megatron.name}, though a fork may have it"
                self._report("warning", "unknown-choice", flag.name, text)
                self._forget(flag.name, is_undecided=False)
                return False
            if not (words or releases.having(flag.name)):
                # A script's reader cannot know that such a flag wants the unset variable after it.
                text = "has no value: give it one, or set the variable that follows it"
                self._report("warning", "flag-value", flag.name, text)
                return False
            meant = word and len(words) == 1 and unknown_flags.nearest_choice(flag, word)
            fix: Fix = {key_of(flag.name): meant} if meant else {}
            text = str(error)
            if word and (when := unknown_flags.history_of_choice(self.megatron, flag, word)):
                text, fix = f"{text}: {when}", fix or {key_of(flag.name): None}
            self._forget(flag.name, is_undecided=True)
            self._report("error", "flag-value", flag.name, text, fix)
            return False
        return True

    def _set(self, flag: Flag[Any], value: object) -> None:
        if flag.attribute:
            setattr(self, flag.attribute, value)
        self.undecided.discard(flag.name)

    def _forget(self, name: str, *, is_undecided: bool) -> None:
        vars(self).pop(name.replace("-", "_"), None)
        (self.undecided.add if is_undecided else self.undecided.discard)(name)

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


def as_fix(changes: Mapping[str, str | float | bool | None]) -> Fix:
    """From new values by flag, or by `env.NAME`."""
    fix: dict[str, str | Literal[True] | None] = {}
    for name, value in changes.items():
        key = name if name.startswith("env.") else key_of(name)
        fix[key] = None if value is None else True if value is True else str(value)
    return fix


@lru_cache(maxsize=64)
def defaults_of(megatron: MegatronVersion) -> dict[str, Any]:
    """By flag, those that are not the newest release's."""
    found = {}
    if megatron.is_fork or megatron.release is not releases.NEWEST:
        for name, ours in FLAGS.items():
            theirs = megatron.flag(name)
            if theirs and ours.value_type is not bool:
                with suppress(ValueError):
                    absent = () if ours.many else None
                    found[name] = (
                        _lenient(name).read([*theirs.default]) if theirs.default else absent
                    )
    return {name: value for name, value in found.items() if _is_another(name, value)}


@lru_cache(maxsize=64)
def _default_attributes(megatron: MegatronVersion) -> dict[str, Any]:
    """Rules read some hundreds of defaults, and a plain attribute is quicker than a Flag."""
    others = defaults_of(megatron)
    return {flag.attribute: others.get(name, flag.default) for name, flag in FLAGS.items()}


def _is_another(name: str, default: object) -> bool:
    """Rules count on a value where the newest release has one."""
    ours = FLAGS[name].default
    if (name, default) == ("num-experts", 1):  # how Megatron-DeepSpeed spells a dense model
        return False
    return default != ours and default not in (None, ())


@lru_cache(maxsize=len(FLAGS))
def _lenient(name: str) -> Flag[Any]:
    """Our flag, for a value that another Megatron's parser has taken."""
    return replace(FLAGS[name], choices=(), may_be_empty=True)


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
