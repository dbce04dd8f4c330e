"""A whole step: the pipeline, then what is left of the data-parallel traffic, then the update."""

from typing import NamedTuple

from engines.megatron import groups, schedule
from engines.simulator.layer_time import LayerTimes
from engines.simulator.local_shapes import LocalShapes
from engines.simulator.meter import Cost
from engines.simulator.network import Network
from engines.simulator.pipeline import FORWARD_SHARE, Costs, makespan
from engines.simulator.state import Held, Rank, State

_STEP_CALLS = 40  # the host's work once a step: norms, logging, the optimizer's launches
_TENSOR_CALLS = 0.25  # and for each weight tensor
_HOST_LINK = 25e9  # bytes a second to the CPU, for an offloaded optimizer


class Times(NamedTuple):
    """Seconds of a step, as the slowest pipeline rank spends them."""

    products: float
    attention: float
    memory_bound: float
    recompute: float
    tp: float
    cp: float
    ep: float
    offload: float
    host: float
    pp: float
    bubble: float
    dp: float
    optimizer: float
    margin: float


def of_step(
    share: LocalShapes, layers: LayerTimes, state: State, ranks: list[Rank], held: dict[Rank, Held]
) -> tuple[Times, Costs, int]:
    """With what each stage takes, and the number of the rank that sets the pace."""
    run, network = state.run, Network(share.scenario)
    count, vpp = run.microbatches, run.vpp
    terms = {chunk: layers.of(chunk) for chunk in {chunk for rank in held for chunk in rank}}
    seconds = {chunk: sum(n * sum(cost) for n, cost in terms[chunk]) for chunk in terms}
    hop, waiting = _transfers(share, state, network)
    busy = {rank: sum(seconds[chunk] for chunk in rank) + waiting for rank in held}
    by_stage = {rank: [seconds[chunk] + waiting / vpp for chunk in rank] for rank in held}
    costs = [by_stage[rank] for rank in ranks]
    pipeline, slowest = makespan(schedule.Plan.of(run), costs)
    pipeline += 2 * (run.pp - 1) * hop * (vpp > 1)

    timing = ranks[slowest]
    cost = Cost()
    if its_terms := [term for chunk in timing for term in terms[chunk]]:
        columns = zip(*([count * n * part for part in c] for n, c in its_terms), strict=True)
        cost = Cost(*map(sum, columns))
    # The first rank is the last to finish its backward passes, so its traffic is the least hidden.
    dp = _data_parallel(share, state, network, held[ranks[0]], busy[ranks[0]])
    optimizer = max(_update(share, state, *each) for each in held.items())
    margin = (pipeline + dp + optimizer) * share.scenario.margin
    bubble = max(pipeline - count * busy[timing], 0)
    return Times(*cost, count * waiting, bubble, dp, optimizer, margin), costs, slowest


def _transfers(share: LocalShapes, state: State, network: Network) -> tuple[float, float]:
    """One hop between stages, and how long a rank waits on hops for each microbatch."""
    run = state.run
    if run.pp == 1:
        return 0.0, 0.0
    size = share.own_tokens * share.hidden * share.element
    hop = network.send(size, *groups.stride_and_size(run, "PP"))
    overlaps = run.vpp > 1 and not run.no_overlap_p2p_communication
    tuning = share.scenario.tuning
    switching = tuning.call_s * share.scenario.scales.host  # the schedule's own work on the host
    return hop, run.vpp * (2 * hop * (1 - tuning.overlap * overlaps) + switching)


def _data_parallel(
    share: LocalShapes, state: State, network: Network, held: Held, busy: float
) -> float:
    """The seconds of it that are not hidden."""
    run = state.run
    spread = run.pp if run.use_tp_pp_dp_mapping else 1

    def ring(size: float) -> float:
        dense = network.ring(held.dense * size, run.tp * spread, state.replicas)
        stride = run.etp * run.ep * spread
        return dense + network.ring(held.expert * size, stride, state.expert_replicas)

    def exposed(seconds: float, window: float, overlaps: bool) -> float:
        return seconds - share.scenario.tuning.overlap * min(seconds, window) * overlaps

    reduce = ring(state.gradient)
    narrow = run.fp8_recipe != "mxfp8" and state.layer_weight
    gather = ring(narrow or state.weight)
    if state.zero_stage >= 2:  # there is nowhere to sum gradients, so each microbatch sends its own
        each = reduce + 2 * gather * (state.zero_stage == 3)
        once = exposed(gather, busy * FORWARD_SHARE, True) * (state.zero_stage == 2)
        return run.microbatches * exposed(each, busy, True) + once
    # A virtual stage's gradients are whole a group of microbatches before the next one's.
    window = busy * (min(run.microbatch_group, run.microbatches) * (1 - 1 / run.vpp) + 1 / run.vpp)
    backward = window * (1 - FORWARD_SHARE)
    if not state.zero_stage:
        return exposed(2 * reduce, backward, run.overlap_grad_reduce)
    return exposed(reduce, backward, run.overlap_grad_reduce) + exposed(
        gather, window * FORWARD_SHARE, run.overlap_param_gather
    )


def _update(share: LocalShapes, state: State, rank: Rank, held: Held) -> float:
    scenario = share.scenario
    # Gradients are cleared and scaled; a shard's are then measured, clipped and applied.
    moved = 3.0 * state.gradient * (held.updated if state.zero_stage >= 2 else held.total)
    each = 4 * state.gradient + 2 * state.optimizer + 4 + state.weight
    moved += held.updated * each * (2.5 if share.is_local else 1)
    seconds = moved / (scenario.gpu.memory_gb_s * 1e9 * scenario.tuning.memory)
    seconds += held.updated * state.offloaded * (state.gradient + 4) / _HOST_LINK
    if state.is_muon:  # five Newton-Schulz rounds of three products, over a matrix's shorter side
        run = state.run
        side = min(run.hidden, run.expert_ffn if run.has_moe_layers else run.ffn)
        seconds += (
            25 * side * held.updated / (scenario.gpu.bf16_tflops * 1e12 * scenario.tuning.products)
        )
    tensors = sum(8 * c.depth + 2 * c.moe * share.local_experts for c in rank)
    host = (_STEP_CALLS + _TENSOR_CALLS * tensors) * scenario.tuning.call_s
    return seconds * scenario.scales.kernels + host * scenario.scales.host
