"""Puts a layout that a search has found into a profile."""

import math
from pathlib import Path

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron.args import MegatronArgs, key_of
from engines.simulator.search import Layout
from profiles.actions.draft import Draft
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
    if passed := [f for f in MegatronArgs(case.spec.extra_args).given if key_of(f) in fix]:
        raise UserError(f"--{passed[0]} is in extra_args: move it to [megatron] first")
    draft.apply(fix)
    return None


def changes(case: Case, layout: Layout) -> Fix:
    """To the flags, and to the launch if the layout is for another number of GPUs."""
    run, launch = layout.estimate.run, case.spec.launch
    fix = dict(layout.fix)
    needs_one = run.tp * run.cp > 1 and not (run.uses_fsdp or run.overlap_moe_expert_parallel_comm)
    if needs_one and run.env is not None and _CONNECTIONS.partition(".")[2] not in run.env:
        fix[_CONNECTIONS] = "1"
    if run.ranks != case.launch.world_size:
        most = launch.procs_per_node if launch.nodes > 1 else max(launch.procs_per_node, 8)
        per_node = run.ranks if run.ranks <= most else math.gcd(run.ranks, most)
        fix |= {"launch.nodes": str(run.ranks // per_node), "launch.procs_per_node": str(per_node)}
    return fix
