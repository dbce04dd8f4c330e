"""The peak that torch would report as allocated on a pipeline rank."""

from typing import NamedTuple

from engines.megatron import schedule
from engines.megatron.config import MegatronConfig
from engines.megatron.parameters import Kind
from engines.simulator.activations import Activations
from engines.simulator.local_shapes import LocalShapes, number
from engines.simulator.state import Held, Rank, State

_WORKSPACE = 32 << 20  # cuBLAS has one for each thread and stream


class Memory(NamedTuple):
    """Bytes, at the moment of the peak."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    buffers: float

    @property
    def peak(self) -> float:
        return sum(self)


class _Demands(NamedTuple):
    """What a rank needs wherever it lies in the pipeline."""

    resident: tuple[float, float, float]
    buffers: float
    kept: list[float]  # by virtual stage, for each microbatch
    logits: float  # for each microbatch
    working: float
    embedding_gradient: float
    update: float


def is_partly_unreported(run: MegatronConfig) -> bool:
    """torch counts a graph's pool only while it is captured, and no step ran whole before that."""
    is_attention = run.cuda_graph_impl == "transformer_engine" and "attn" in run.cuda_graph_modules
    return is_attention and number(run, "cuda-graph-warmup-steps", 3) == 0


def of_ranks(
    share: LocalShapes,
    state: State,
    ranks: list[Rank],
    held: dict[Rank, Held],
    *,
    at_capture: bool = False,
) -> list[Memory]:
    run = state.run
    activations = Activations(share, run.pp, mixers_only=at_capture)
    demands = {rank: _demands(share, state, activations, rank, held[rank]) for rank in held}
    plan = schedule.Plan.of(run)
    return [_peak(demands[rank], plan, number) for number, rank in enumerate(ranks)]


def _peak(demands: _Demands, plan: schedule.Plan, rank: int) -> Memory:
    ahead, kept, logits = plan.ahead(rank), demands.kept, demands.logits
    in_flight = plan.most_held([*kept[:-1], kept[-1] + logits] if logits else kept, ahead)
    if logits:
        logits *= plan.most_held([*[0] * (len(kept) - 1), 1], ahead)
    activations, passing = in_flight - logits, demands.working
    if demands.embedding_gradient - kept[0] > logits + passing:  # once the layers have let go
        activations, logits, passing = activations - kept[0], 0.0, demands.embedding_gradient
    if demands.update > activations + logits + passing:
        activations, logits, passing = 0.0, 0.0, demands.update
    activations = max(activations, 0.0)  # against rounding
    return Memory(*demands.resident, activations, logits, demands.buffers + passing)


def _demands(
    share: LocalShapes, state: State, activations: Activations, rank: Rank, held: Held
) -> _Demands:
    kept, working = zip(*map(activations.of, rank), strict=True)
    last = rank[-1]
    heads = 1 + max(share.run.mtp_num_layers or 0, 0) if last.loss else 0
    table = state.table * state.weight
    layers = activations.layers.values()
    passing = max(working)
    if share.run.overlap_moe_expert_parallel_comm:  # another microbatch's forward pass runs beside
        passing += max(saved.kept for saved in layers)
    if last.loss:
        # The logits are gone by the time that the layers' backward passes start.
        at_loss = activations.logits_working
        if share.is_local:  # the output layer's gradient is a tensor of its own for a moment
            at_loss = max(at_loss, table - activations.logits_working)
        passing = max(at_loss, passing - activations.logits)
    passing += 2 * max(saved.moved for saved in layers)  # the layer in use is back, and the next
    is_tied = last.loss and not share.run.untie_embeddings_and_output_weights
    embeds = rank[0].embedding or last.mtp > 0
    return _Demands(
        state.resident(held),
        _buffers(share, state, activations, rank, held),
        [*kept],
        heads * activations.logits,
        passing,
        table * embeds * (2 if is_tied and share.is_local else 1),
        _update(share, state, held),
    )


def _update(share: LocalShapes, state: State, held: Held) -> float:
    """What the optimizer's step takes for a while."""
    widened = 4 * (state.gradient < 4 and not state.is_decoupled)
    # Torch's own Adam, which goes with the local layers, takes the variance's root out of place.
    return held.updated * (widened + 4 * share.is_local)


def _buffers(
    share: LocalShapes, state: State, activations: Activations, rank: Rank, held: Held
) -> float:
    """What is allocated once and then stays."""
    run = state.run
    kinds = {kind for chunk in rank for kind, _ in chunk.layers}
    has_moe = any(kind.block == "moe" for kind in kinds)
    gathered = share.tokens * share.hidden * share.element
    total = activations.stream * 2 * (run.pp > 1) + gathered * run.uses_sequence_parallel
    if run.defer_embedding_wgrad_compute and rank[-1].loss:  # the product's two inputs wait
        waiting = min(max(run.wgrad_deferral_limit, 0) or run.microbatches, run.microbatches)
        total += waiting * (share.tokens * share.vocabulary * share.element + activations.stream)
    if share.is_local:
        scores = share.tokens * share.heads * run.sequence * share.element
        return total + scores + 2 * _WORKSPACE
    total += (3 + 4 * has_moe) * _WORKSPACE + 8 * gathered * run.tp_comm_overlap
    # Gradients are summed in place, yet autograd wants a stand-in for each shape of weight.
    parts = {Kind(kind.mixer, "") for kind in kinds} | {Kind("", kind.block) for kind in kinds}
    shapes = sum(map(state.of_part, parts)) + state.table * rank[-1].loss
    shapes += has_moe and state.experts // share.local_experts
    total += shapes * state.weight
    if state.zero_stage >= 2:  # the layer in use is whole, and so is the next
        layer = max((state.layer[k] + state.experts * (k.block == "moe") for k in kinds), default=0)
        whole = min(2 * layer, held.total - held.updated)
        total += whole * (state.gradient + state.weight * (state.zero_stage == 3))
    if share.is_quantized and state.zero_stage < 3:
        total += (held.total - held.tables) * _quantized_copies(share, state)
    return total


def _quantized_copies(share: LocalShapes, state: State) -> float:
    """Bytes for each weight, beyond the weight itself. The backward pass reads a transpose."""
    run = state.run
    by_tensor = run.fp8_recipe in ("delayed", "tensorwise") and not run.fp4_format
    transpose = not (by_tensor and share.scenario.gpu.generation.startswith("blackwell"))
    copies = (transpose + (state.layer_weight is None)) * (0.5 if run.fp4_format else 1)
    gathers_wide = run.fp8_param_gather and run.fp8_recipe == "mxfp8"
    return copies + state.weight * (gathers_wide and not run.reuse_grad_buf_for_mxfp8_param_ag)
