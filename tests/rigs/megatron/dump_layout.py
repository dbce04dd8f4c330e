"""For each JSON line of sizes, prints Megatron's process groups and its order of passes."""

import contextlib
import json
import sys
from types import SimpleNamespace

with contextlib.redirect_stdout(sys.stderr):
    from megatron.core.parallel_state import RankGenerator
    from megatron.core.pipeline_parallel import schedules


def warm_up(run, rank):
    link = SimpleNamespace(
        pp_group=SimpleNamespace(size=lambda: run.pp, rank=lambda: rank),
        virtual_pipeline_model_parallel_size=run.vpp if run.vpp > 1 else None,
    )
    return schedules.get_pp_rank_microbatches(
        run.microbatches, run.vpp, run.group, p2p_communicator=link
    )[2]


for line in sys.stdin:
    run = SimpleNamespace(**json.loads(line))
    order = "tp-cp-ep-pp-dp" if run.pp_inside else "tp-cp-ep-dp-pp"
    dense = RankGenerator(tp=run.tp, ep=1, dp=run.dp, pp=run.pp, cp=run.cp, order=order)
    expert = RankGenerator(tp=run.etp, ep=run.ep, dp=run.expert_dp, pp=run.pp, cp=1, order=order)
    groups = {axis: dense.get_ranks(axis.lower()) for axis in ("TP", "CP", "DP", "PP")}
    groups |= {"EP": expert.get_ranks("ep"), "ETP": expert.get_ranks("tp")}
    answer = {
        "groups": groups,
        "warm_up": [warm_up(run, rank) for rank in range(run.pp)],
        "forwards": schedules.get_schedule_table(run.microbatches, run.vpp, max(run.group, 1)),
    }
    print(json.dumps(answer))
