"""All that is wrong with a launch, each with a fix that has been tried on it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from engines.serving import rules
from engines.serving.deployment import EP, LENGTH, PP, TP
from engines.serving.rules import Launch
from engines.serving.subject import CHANGE_THE_CONFIG
from engines.vllm.arguments import Change, Fault

_BY_A_LAYOUT = ("heads", "widths", "blocks", "weights", "kv-cache")
_BY_THE_CONFIG = (*_BY_A_LAYOUT, "max-model-len", "stages", "dcp", "no-experts")
_SIZES = (1, 2, 4, 8, 16, 3, 6)
_USEFUL_LENGTH = 4096


def judge(launch: Launch, gpus: float = math.inf, least_length: int = 0) -> list[Fault]:
    """Each has at most one fix. That keeps within `gpus` if it can, and to `least_length`."""
    arguments, found = launch.arguments, rules.faults(launch)
    unsure = any(arguments.values.get(flag, 1) is None for flag in (TP, PP, LENGTH))
    changes = [arguments.values[flag] for flag in CHANGE_THE_CONFIG & arguments.values.keys()]
    unsure |= not all(isinstance(change, dict) for change in changes)

    def mended(fault: Fault) -> Fault:
        others = {each.rule for each in found if each != fault} - {*_BY_A_LAYOUT}
        fix = _fix(launch, fault, others, gpus, least_length)
        return fault._replace(fixes=[fix] if fix else [])

    def softened(fault: Fault) -> Fault:
        is_open = arguments.unknown or (fault.rule in _BY_THE_CONFIG and unsure)
        # Releases differ in how they merge a new RoPE scaling with the config's.
        is_open = is_open or (fault.rule == "max-model-len" and any(changes))
        return fault._replace(severity="warning") if is_open else fault

    return [*(_of_a_flag(launch, each, found) for each in arguments.faults)] + [
        softened(mended(fault)) for fault in found
    ]


def _of_a_flag(launch: Launch, fault: Fault, found: list[Fault]) -> Fault:
    """What was meant is put right even if that shows another fault, which then is mended too."""
    for fix in fault.fixes:
        if after := _changed(launch, fix):
            old = {each.rule for each in found}
            for new in rules.faults(after):
                if new.severity == "error" and new.rule not in old:
                    fix = {**fix, **(_fix(after, new, old, math.inf, 0) or {})}
            return fault._replace(fixes=[fix])
    return fault._replace(fixes=[])


def _fix(
    launch: Launch, fault: Fault, others: set[str], gpus: float, least_length: int
) -> Change | None:
    """The first that leaves only `others`; failing that, one that also shortens the context."""
    candidates = [*fault.fixes, *(_layouts(launch) if fault.rule in _BY_A_LAYOUT else ())]
    tried = [(fix, after) for fix in candidates if (after := _changed(launch, fix))]
    tried.sort(key=lambda each: each[1].local_gpus > gpus)
    shortened: list[tuple[Change, Launch]] = []
    for among, is_last in ((tried, False), (shortened, True)):
        for fix, after in among:
            least = max(least_length, _USEFUL_LENGTH * is_last)
            if LENGTH in fix and after.deployment.max_length < least:
                continue
            left = [each for each in rules.faults(after) if each.rule not in others]
            if all(each.rule == "not-sized" for each in left):
                return fix
            for more in left[0].fixes if left[0].rule == "kv-cache" and not is_last else ():
                shortened += [({**fix, **more}, x) for x in [_changed(after, more)] if x]
    # No layout fits this GPU, or the fault is of another kind and hid one of memory.
    for fix, after in tried if fault.rule not in ("weights", "kv-cache") else ():
        left = [each for each in rules.faults(after) if each.rule not in others]
        if all(each.severity == "warning" and each.rule != fault.rule for each in left):
            return fix
    return None


def _layouts(launch: Launch) -> Iterator[Change]:
    """The nearest first. A node has up to 8 GPUs, and more stages come before a wider TP."""
    now = launch.deployment
    sizes = [(tp, now.pp) for tp in _SIZES if tp <= 8 or now.tp > 8]
    sizes.sort(key=lambda each: (round(abs(math.log(each[0] / now.tp)), 3), each[0] in (3, 6)))
    sizes.sort(key=lambda each: each[0] in (3, 6) and each[0] != now.tp)
    sizes += [(tp, pp) for pp in (2, 4, 8) if pp > now.pp for tp in (4, 8)]
    for tp, pp in sizes:
        change: Change = {TP: str(tp)} if tp != now.tp else {}
        change = {**change, PP: str(pp)} if pp != now.pp else change
        yield from [change] if change else []
        if not now.has_ep and tp * now.dp > 1:
            yield {**change, EP: True}


def _changed(launch: Launch, change: Change) -> Launch | None:
    try:
        return replace(launch, arguments=launch.arguments.changed(change))
    except ValueError:
        return None
