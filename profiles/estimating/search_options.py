"""What the user asks of a search, as they type it."""

import re
from collections.abc import Sequence

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron.args import key_of
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.dispatch import BACKEND, DISPATCHER
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.pipeline import PER_RANK
from engines.megatron.rules.rule import CP, EP, ETP, PP, TP
from engines.simulator import features, layouts
from engines.simulator.features import Constraints
from profiles.actions import checks
from profiles.core.profile import Profile
from profiles.estimating.cases import Case

SIZES = {"tp": TP, "cp": CP, "pp": PP, "vpp": PER_RANK, "ep": EP, "etp": ETP}
SIZES |= {"micro_batch": "micro-batch-size"}
_SHORT = {**SIZES, "micro": "micro-batch-size", "mbs": "micro-batch-size", "overlap": OVERLAP}
_SHORT |= {"batch": "global-batch-size", "gbs": "global-batch-size", "dispatcher": DISPATCHER}
_SHORT |= {"recompute": features.RECOMPUTE}
_LIBRARIES = ("deepep", "hybridep")


def pinned(profile: Profile, pins: Sequence[str]) -> tuple[Profile, list[str]]:
    """With the values that the pins give, and the flags that they name."""
    flags: list[str] = []
    for pin in (part for each in pins for part in re.split(r",(?=[a-zA-Z][\w.-]*=)", each)):
        typed, has_value, value = (part.strip() for part in pin.partition("="))
        name = typed.lower().removeprefix("megatron.").lstrip("-")
        flag = _SHORT.get(name.replace("-", "_"), name)
        if flag not in _SHORT.values() and not _is_a_flag(profile, flag):
            known = "tp, cp, pp, vpp, ep, etp, micro, batch, recompute, dispatcher, overlap"
            raise UserError(f"--pin {typed}: it takes {known}, or a flag of Megatron's")
        flags.append(flag)
        if has_value:
            profile = _with_pin(profile, flag, value if name == flag else value.lower())
    return profile, flags


def _is_a_flag(profile: Profile, flag: str) -> bool:
    run = checks.config_of(profile)
    return run is None or flag in run.megatron.names


def _with_pin(profile: Profile, flag: str, value: str) -> Profile:
    if flag == features.RECOMPUTE:
        profile = profile.overridden([], map(key_of, layouts.NO_RECOMPUTE))
        given = {"full": [f"{flag}=full", "recompute-method=uniform", "recompute-num-layers=1"]}
        given |= {"none": [], "selective": [f"{flag}=selective"]}
        modules = [f"{flag}=selective", f"recompute-modules={value.replace(',', ' ')}"]
        return profile.overridden(map(key_of, given.get(value, modules)), [])
    if flag == DISPATCHER and value in _LIBRARIES:
        return profile.overridden([key_of(f"{flag}=flex"), key_of(f"{BACKEND}={value}")], [])
    return profile.overridden([key_of(f"{flag}={value}")], [])


def constraints(
    case: Case, flags: Sequence[str], *, allows_fp8: bool = False, is_upper_bound: bool = False
) -> Constraints:
    """Those flags keep the values that the launch gives them."""
    run, sizes = case.launch, {}
    for name, flag in SIZES.items():
        if flag in flags:
            word = str(next(iter(run.given.get(flag, [])), ""))
            if word and not (word.isdecimal() and len(word) < 8 and int(word)):
                raise UserError(f"--{flag} is pinned, and must be a whole number above 0: {word}")
            try:
                sizes[name] = int(word) if word else getattr(run, name)
            except Undecided:
                raise UserError(f"--pin {name}: give it a value, as in {name}=2") from None
    if {*layouts.NO_RECOMPUTE} & {*flags}:
        flags = [*flags, features.RECOMPUTE]
    return Constraints(sizes, frozenset(flags), allows_fp8, is_upper_bound)


def differences(before: Case, after: Case) -> Fix:
    """The changes to the flags that make one launch of the other."""
    old, new = before.launch.given, after.launch.given
    return {
        key_of(flag): (" ".join(map(str, new[flag])) or True) if flag in new else None
        for flag in {**old, **new}
        if old.get(flag) != new.get(flag)
    }
