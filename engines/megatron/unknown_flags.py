"""What to say of a flag or a choice that the judging Megatron lacks."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from engines.findings import Severity
from engines.jobs.words import Word
from engines.megatron import releases
from engines.megatron.flags import catalogue
from engines.megatron.flags.spec import Flag
from engines.megatron.version import MegatronVersion

# Flags that do one job in different releases, where their settings' names do not show it.
_COUNTERPARTS = [
    pair.split()
    for pair in """
    use-custom-fsdp use-megatron-fsdp
    standalone-embedding-stage account-for-embedding-in-pipeline-split
    moe-use-legacy-grouped-gemm moe-grouped-gemm
    moe-extended-tp expert-tensor-parallel-size
    moe-router-padding-for-fp8 moe-router-padding-for-quantization
    moe-enable-deepep moe-flex-dispatcher-backend
    moe-deepep-num-sms moe-flex-dispatcher-num-sms
    cuda-graph-scope cuda-graph-modules
    tiktoken-special-tokens tokenizer-special-tokens
    s3-cache-path object-storage-cache-path
    keep-fp8-transpose-cache-when-using-custom-fsdp keep-fp8-transpose-cache
    hybrid-context-parallel dynamic-context-parallel
    no-delay-grad-reduce no-align-grad-reduce
    no-weight-decay-cond-type apply-wd-to-qk-layernorm
    """.strip().splitlines()
]


class Remark(NamedTuple):
    severity: Severity
    text: str
    changes: dict[str, str | bool | None]  # by flag


def shows_a_fork(megatron: MegatronVersion, names: Collection[str]) -> bool:
    """Whether a flag is of no release, and no slip for one that is."""
    unknown = (name for name in names if name not in megatron.names)
    return any(not (releases.having(name) or megatron.likely_meant(name)) for name in unknown)


def of_flag(
    megatron: MegatronVersion, name: str, values: Sequence[Word], names: Collection[str]
) -> Remark:
    """`names` are all the flags of the launch."""
    having = releases.having(name)
    is_certain = not (megatron.is_open or name.startswith(releases.OF_EXTRAS)) or bool(
        having
        and megatron.source_flags is None
        and not (megatron.is_assumed or shows_a_fork(megatron, names))
    )
    text = f"is not a flag of {'this checkout' if megatron.is_fork else megatron.name}"
    if having:
        other = _counterpart(megatron, name, having[-1])
        text += f": {when}" if (when := _history(megatron, having)) else ""
        text += f"; --{other} does its job" if other else ""
    elif other := megatron.likely_meant(name):
        text += f"; did you mean --{other}?"
    elif not is_certain:
        text += ", though a fork or the script may have it"
    changes: dict[str, str | bool | None] = {name: None} if is_certain or other in names else {}
    if other and other not in names:
        replacement = _replacement(name, values, megatron.flag(other))
        changes = replacement or (changes if having else {})
    return Remark("error" if is_certain else "warning", text, changes)


def _history(megatron: MegatronVersion, having: Sequence[releases.Release]) -> str:
    if having and having[0].version > megatron.release.version:
        return f"it came with {having[0].name}"
    if having and having[-1].version < megatron.release.version:
        return f"{having[-1].name} was the last to have it"
    return ""


def history_of_choice(megatron: MegatronVersion, flag: Flag[Any], word: str) -> str:
    """Empty unless another release has it."""
    return _history(megatron, _having_choice(flag.name, word))


@lru_cache(maxsize=256)
def _having_choice(name: str, word: str) -> list[releases.Release]:
    return [r for r in releases.RELEASES if (flag := r.flag(name)) and word in flag.choices]


@lru_cache(maxsize=256)
def _counterpart(megatron: MegatronVersion, name: str, of: releases.Release) -> str | None:
    listed = (other for pair in _COUNTERPARTS if name in pair for other in pair)
    if other := next((other for other in listed if other in megatron.names), None):
        return other
    flag, others = of.flag(name), filter(None, map(megatron.flag, megatron.names))
    alike = (other for other in others if flag and _job(other) == _job(flag))
    return next((other.name for other in alike if _is_off(other.name) == _is_off(name)), None)


def _job(flag: Flag[Any]) -> tuple[object, ...]:
    return flag.setting, flag.value_type


def _is_off(name: str) -> bool:
    return name.startswith(("no-", "disable-"))


def _replacement(
    name: str, values: Sequence[Word], other: Flag[Any] | None
) -> dict[str, str | bool | None]:
    words = [word for word in values if isinstance(word, str) and " " not in word]
    if other is None or len(words) < len(values) or (other.value_type is bool) == bool(words):
        return {}
    return {name: None, other.name: " ".join(words) or True}


def may_be_a_choice(
    megatron: MegatronVersion, flag: Flag[Any], word: str, names: Collection[str]
) -> bool:
    """Whether the launch's other flags show a Megatron that may have it."""
    if not megatron.is_open:
        return False
    if _having_choice(flag.name, word):
        if megatron.is_assumed and any(
            n not in megatron.names for n in names if releases.having(n)
        ):
            return True
    elif catalogue.misspelt_choice(word, flag.choices):
        return False
    return megatron.source_flags is not None or shows_a_fork(megatron, names)


def nearest_choice(flag: Flag[Any], word: str) -> str | None:
    """The one that the word starts with, whatever its case, or else that it is a slip for."""
    typed = word.lower()
    for choice in flag.choices:
        if typed.startswith(choice.lower()) or choice.lower().startswith(typed):
            return choice
    return catalogue.misspelt_choice(word, flag.choices)
