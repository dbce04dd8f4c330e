"""Keeps an uneven pipeline split in step with the layers and PP."""

from collections.abc import Collection

from profiles.core.script_keys import SOURCE
from profiles.document.values import Key, Number, Value, Values, as_text

_SIZES = {
    ("megatron", flag) for flag in ("num-layers", "pipeline-model-parallel-size", "mtp-num-layers")
}
_SPLITS = {
    ("megatron", "pipeline-model-parallel-layout"),
    *(("megatron", f"decoder-{end}-pipeline-num-layers") for end in ("first", "last")),
    *(("megatron", f"hybrid-{word}-pattern") for word in ("layer", "override")),
}


def following(values: Values, edited: Collection[Key]) -> Values:
    """What else changes with an edit. False takes a flag away. An edited split is left alone."""
    if _SIZES.isdisjoint(edited) or _SPLITS & {*edited} or not any(map(values.get, _SPLITS)):
        return {}
    if SOURCE.key in values:  # the script has the other sizes; the checker offers a new split
        return {}
    from engines.megatron import balancing
    from engines.megatron.config import MegatronConfig

    flags = {key[-1]: v for key, v in values.items() if key[0] == "megatron" and v is not False}
    words = [w for f, v in flags.items() for w in (f"--{f}", *[as_text(v)] * (v is not True))]
    change = balancing.anew(MegatronConfig(words, None))
    return {("megatron", f): _value(v) for f, v in change.items() if v or f in flags}


def _value(given: str | float | bool | None) -> Value:
    return given if isinstance(given, str) else Number(given) if given else False
