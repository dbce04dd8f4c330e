"""Puts a layout that a search has found into a profile."""

import math
from pathlib import Path

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron.args import MegatronArgs, key_of
from engines.simulator.space import Layout
from profiles.actions.draft import Draft
from profiles.core.profile import Profile
from profiles.document import store
from profiles.document.values import dumps
from profiles.estimating.cases import Case
from profiles.kinds.simulation.spec import SimulationInput
from profiles.kinds.simulation.translation import translate

_CONNECTIONS = "env.CUDA_DEVICE_MAX_CONNECTIONS"


def apply(draft: Draft, case: Case, layout: Layout) -> Path | None:
    """A simulation has no keys for most of a layout, so it gets a training profile of its own."""
    fix = changes(case, layout)
    if isinstance(spec := case.profile.spec(), SimulationInput):
        path = store.path_for(store.free_name(f"{draft.path.stem[:80]}-layout"))
        made = Draft(store.create(path, dumps(translate(spec).values)).path)
        made.apply(fix)
        made.save()
        return path
    require_free(case, fix)
    draft.apply(fix)
    return None


def with_fix(profile: Profile, fix: Fix) -> Profile:
    given = (f"{key}={'true' if value is True else value}" for key, value in fix.items() if value)
    return profile.overridden(given, [key for key, value in fix.items() if value is None])


def changes(case: Case, layout: Layout) -> Fix:
    """To the flags, and to the launch if the layout is for another number of GPUs."""
    run = layout.estimate.run
    fix = dict(layout.fix)
    stated = None if run.env is None else run.env.get(_CONNECTIONS.partition(".")[2], "")
    if run.overlap_moe_expert_parallel_comm and stated in ("", "1"):
        fix[_CONNECTIONS] = "32"  # with one, the two microbatches would take turns
    elif run.tp * run.cp > 1 and not (run.uses_fsdp or run.overlap_moe_expert_parallel_comm):
        fix |= {_CONNECTIONS: "1"} if isinstance(stated, str) and stated != "1" else {}
    is_too_wide = case.scenario.gpu.is_rack and case.spec.launch.procs_per_node > per_node(
        case, run.ranks
    )
    if run.ranks != case.launch.world_size or is_too_wide:
        each = per_node(case, run.ranks)
        fix |= {"launch.nodes": str(run.ranks // each), "launch.procs_per_node": str(each)}
        is_by_hand = case.spec.launch.nodes > 1 or case.profile.is_a_scripts
        if is_on_slurm(case) or (run.ranks > each and not is_by_hand):
            fix |= on_slurm(case, each)
    return fix


def require_free(case: Case, fix: Fix) -> None:
    if passed := [f for f in MegatronArgs(case.spec.extra_args).given if key_of(f) in fix]:
        raise UserError(f"--{passed[0]} is in extra_args: move it to [megatron] first")


def per_node(case: Case, gpus: int) -> int:
    """As the launch has them if it spans nodes, and else as the GPU is sold."""
    launch, gpu = case.spec.launch, case.scenario.gpu
    most = launch.procs_per_node if launch.nodes > 1 else max(launch.procs_per_node, gpu.per_node)
    most = min(most, gpu.per_node) if gpu.is_rack else most
    return gpus if gpus <= most else math.gcd(gpus, most)


def is_on_slurm(case: Case) -> bool:
    return case.spec.launch.backend == "slurm"


def on_slurm(case: Case, gpus_per_node: int) -> Fix:
    fix = {} if is_on_slurm(case) else {"launch.backend": "slurm"}
    asked = case.spec.launch.slurm.keys() & {"gres", "gpus", "gpus-per-task"}
    if asked or case.spec.is_builtin or case.profile.is_a_scripts:
        return fix
    kind = str(next(iter(case.spec.launch.slurm.get("gpus-per-node") or ()), "")).rpartition(":")
    return fix | {"launch.slurm.gpus-per-node": f"{kind[0]}{kind[1]}{gpus_per_node}"}
