"""Estimates over the values of one field, with all else as it is."""

import math
from contextlib import suppress
from typing import NamedTuple

from engines.errors import UserError
from engines.simulator.estimate import Estimate
from profiles.core.profile import Profile
from profiles.document.fields import Field
from profiles.document.values import as_text, dotted
from profiles.estimating import cases
from profiles.kinds.simulation import definitions

_EACH_SIDE = 4
_FACTORS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 4)
_SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)


class Variant(NamedTuple):
    label: str
    estimate: Estimate
    is_current: bool


def over(profile: Profile, field: Field) -> list[Variant]:
    """Values that the simulator refuses are left out."""
    now = _current(profile, field)
    found = []
    for text in _texts(field, now):
        with suppress(UserError):
            changed = profile.overridden([f"{dotted(field.key)}={text}"], [])
            estimate = cases.of(changed).forecast().estimate
            found.append(Variant(text, estimate, _is_same(text, now)))
    at = next((number for number, each in enumerate(found) if each.is_current), 0)
    return found[max(at - _EACH_SIDE, 0) :][: 2 * _EACH_SIDE + 1] if is_number(field) else found


def is_number(field: Field) -> bool:
    return field.entry in ("integer", "real")


def _is_same(text: str, now: str) -> bool:
    with suppress(ValueError):
        return float(text) == float(now)
    return text.lower() == now.lower()


def _current(profile: Profile, field: Field) -> str:
    if field.key in profile.shown.values:
        return as_text(profile.shown.values[field.key])
    if field.key[0] == "simulator":
        with suppress(UserError, AttributeError):
            gpu = cases.of(profile).scenario.gpu
            return gpu.name if field.name == "gpu" else str(getattr(gpu, field.name))
    return field.default


def _texts(field: Field, now: str) -> list[str]:
    if field.name in ("gpu", "gpu_sku"):
        return [*definitions.gpus()]
    if field.name == "policy_name":
        return [*definitions.policies()]
    if field.entry == "switch":
        return ["false", "true"]
    if not is_number(field):
        return [*field.choices]
    try:
        value = float(now or 1)
    except ValueError:
        return []
    if not math.isfinite(value):
        return []
    if field.entry == "real":
        near = {value, *_SHARES} if value < 1 else {value * factor for factor in _FACTORS}
        return [f"{each:.12g}" for each in sorted(near)]
    doubled = {round(value * 2.0**power) for power in range(-6, 7)}
    return [str(each) for each in sorted({0, 1, 2, 3, 4, *doubled} if value < 4 else doubled)]
