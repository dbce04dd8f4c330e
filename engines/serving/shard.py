"""What one GPU holds of a model. A layout is summed up once, so that each step is cheap to time."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from engines.models.mixers import Attention, LatentAttention, Mixer, Recurrence
from engines.models.model import Experts, Layer
from engines.serving.deployment import Deployment
from engines.serving.storage import Format, Formats, ServedModel, formats_of

_CACHE_BYTES = {"fp8": 1.0, "int8": 1.0, "nvfp4": 0.5625, "int4": 0.5, "float32": 4.0}
_STATE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "fp8": 1, "int8": 1}


class Kept(NamedTuple):
    """The cache of some like layers on one GPU. Sizes are in bytes, for each layer."""

    layers: int
    per_token: float
    window: int | None
    per_past_token: float  # an indexer's keys, whatever the window
    state: float
    read_tokens: float  # the most that a query looks at
    decode_flops: float  # for a query and one cached token
    prefill_flops: float
    index_flops: float
    copies: int = 0  # of the state, which the prefix cache adds at a request's peak


class Routed(NamedTuple):
    """The experts of some like layers, as one GPU has them."""

    layers: int
    experts: int
    top_k: int
    bytes: float  # in a layer
    flops: float  # for each token that any DP engine routes
    format: Format


@dataclass
class Stage:
    """One GPU of a pipeline stage."""

    layers: int = 0
    table_bytes: float = 0  # held, but not read by a step
    head_bytes: float = 0
    dense_bytes: float = 0
    dense_flops: Counter[Format] = field(default_factory=Counter)  # for a token
    kernels: float = 0  # launched by a step
    reductions: int = 0  # over TP
    kept: list[Kept] = field(default_factory=list)
    routed: list[Routed] = field(default_factory=list)

    @property
    def weight_bytes(self) -> float:
        experts = sum(each.layers * each.bytes for each in self.routed)
        return self.table_bytes + self.head_bytes + self.dense_bytes + experts


def stages_of(served: ServedModel, deployment: Deployment) -> list[Stage]:
    model, tp = served.model, deployment.tp
    formats = formats_of(served, deployment.element_bytes, deployment.quantization)
    table = model.vocabulary * model.hidden * formats.plain.bytes / tp
    sums: dict[tuple[tuple[int, int], ...], Stage] = {}
    kinds, stages = _kinds(served)[0], []
    for counts in _split(served, min(deployment.pp, len(model.layers))):
        if counts not in sums:
            sums[counts] = Stage(table_bytes=_rotary_bytes(served, formats))
            for kind, count in counts:
                _add(sums[counts], kinds[kind], count, served, deployment, formats)
        stages.append(Stage(**vars(sums[counts])))
    stages[0].table_bytes += table * (not model.is_tied or len(stages) > 1)
    stages[0].table_bytes += model.other * formats.plain.bytes
    stages[0].table_bytes += served.tower * formats.plain.bytes / tp * (not deployment.is_text_only)
    stages[-1].head_bytes = table
    return stages


def distinct_layers(served: ServedModel) -> list[Layer]:
    return _kinds(served)[0]


def shared_ranks(served: ServedModel, deployment: Deployment) -> int:
    """That a shared expert is divided over."""
    splits_tokens = deployment.has_ep and deployment.dp > 1 and deployment.version >= (0, 11)
    # vLLM now runs this family by Transformers' plan, which leaves its shared expert whole.
    is_whole = served.model.family == "qwen2_moe" and deployment.version >= (0, 35)
    return 1 if splits_tokens or is_whole else deployment.tp


def cache_element_bytes(served: ServedModel, deployment: Deployment) -> float:
    stored, asked = served.model.quantization, deployment.cache_dtype
    if asked == "auto":
        return stored.cache_bits / 8 if stored and stored.cache_bits else deployment.element_bytes
    return next((size for name, size in _CACHE_BYTES.items() if asked.startswith(name)), 2)


def layers_by_stage(layers: int, stages: int) -> list[int]:
    """As vLLM does it: what is left over goes to the stages before the last, from the back."""
    counts = [layers // stages] * stages
    for place in range(2, layers % stages + 2):
        counts[-place] += 1
    return counts


@lru_cache(maxsize=64)
def _kinds(served: ServedModel) -> tuple[list[Layer], list[int]]:
    """The distinct layers, and which of them each layer is."""
    numbers: dict[Layer, int] = {}
    order = [numbers.setdefault(layer, len(numbers)) for layer in served.model.layers]
    return [*numbers], order


@lru_cache(maxsize=256)
def _split(served: ServedModel, stages: int) -> Sequence[tuple[tuple[int, int], ...]]:
    order, start, split = _kinds(served)[1], 0, []
    for count in layers_by_stage(len(order), stages):
        split.append(tuple(sorted(Counter(order[start : start + count]).items())))
        start += count
    return split


def _rotary_bytes(served: ServedModel, formats: Formats) -> float:
    """Sines and cosines for every position that the model has, whatever --max-model-len is."""
    model, mixer = served.model, next(iter(served.model.mixers), None)
    width = mixer.key_width if isinstance(mixer, Attention) else getattr(mixer, "rotary_width", 0)
    return model.max_positions * width * model.rope.share * formats.plain.bytes if model.rope else 0


def _add(
    stage: Stage,
    layer: Layer,
    count: int,
    served: ServedModel,
    deployment: Deployment,
    formats: Formats,
) -> None:
    hidden, tp = served.model.hidden, deployment.tp

    def add(parameters: float, held: Format, products: int) -> None:
        stage.dense_bytes += count * parameters * held.bytes
        stage.dense_flops[held] += round(2 * count * parameters)
        # Products of 8-bit floats need their inputs quantised first.
        stage.kernels += count * products * (1 + (held.bits == 8 and held.is_float))

    stage.layers += count
    add(layer.other, formats.plain, 2)
    if mixer := layer.mixer:
        add(_mixer_parameters(mixer, hidden, tp), formats.mixer, 2)
        stage.kernels += count * _mixer_kernels(mixer)
        stage.kept.append(_kept(mixer, count, served, deployment))
    if layer.mlp:
        add(layer.mlp.parameters(hidden) / tp, formats.mlp, 2)
    if experts := layer.experts:
        add(experts.count * hidden + 2 * experts.latent * hidden + experts.other, formats.plain, 1)
        add(0, formats.experts, 2)
        # Choosing, sorting, the activation and the sum; and more to choose with a bias.
        stage.kernels += count * (4 + 2 * experts.router.balances_by_bias)
        if experts.shared:
            shared = experts.shared.parameters(hidden)
            add(shared / tp, formats.shared, 2)
            repeated = shared / shared_ranks(served, deployment) - shared / tp
            stage.dense_bytes += count * repeated * formats.shared.bytes
        stage.routed.append(_routed(experts, count, hidden, deployment, formats.experts))
    stage.reductions += count * (bool(mixer) + bool(layer.mlp or experts))


def _mixer_parameters(mixer: Mixer, hidden: int, tp: int) -> float:
    """What TP cannot divide is on every rank."""
    whole, indexer = mixer.parameters(hidden), getattr(mixer, "indexer", None)
    repeated = indexer.parameters if indexer else 0.0
    if isinstance(mixer, Attention) and tp > mixer.kv_heads:
        head = hidden * (mixer.key_width + mixer.value_width) * (not mixer.borrows_cache)
        return (whole - repeated - head * mixer.kv_heads) / tp + repeated + head
    if isinstance(mixer, LatentAttention):
        repeated += hidden * (mixer.query_rank + mixer.kv_rank + mixer.rotary_width)
    return (whole - repeated) / tp + repeated


def _mixer_kernels(mixer: Mixer) -> int:
    """Beside its two projections: rotating, storing and attending, and what it adds to those."""
    if isinstance(mixer, Recurrence):
        return 4
    indexing = 8 * bool(mixer.indexer)
    if isinstance(mixer, Attention):
        return 3 + 2 * bool(mixer.qk_norm) + bool(mixer.gate) + indexing
    return 3 + 6 + indexing  # two norms, the queries' second step, two absorbed products, a join


def _state_bytes(mixer: Recurrence, served: ServedModel, deployment: Deployment) -> int:
    plain = _STATE_BYTES.get(deployment.mamba_dtype, deployment.element_bytes)
    if mixer.kind == "lightning":
        return mixer.cache.state * plain
    usual = "float32" if mixer.kind == "kimi delta" else served.state_dtype
    size = _STATE_BYTES.get(deployment.state_dtype) or _STATE_BYTES.get(usual, plain)
    inner = mixer.heads * mixer.key_width * mixer.value_width
    return inner * size + (mixer.cache.state - inner) * plain


def _kept(mixer: Mixer, layers: int, served: ServedModel, deployment: Deployment) -> Kept:
    cache, tp = mixer.cache, deployment.tp
    split, heads = min(tp, max(1, cache.heads)), mixer.heads / tp
    if isinstance(mixer, Recurrence):
        state = _state_bytes(mixer, served, deployment)
        has_checkpoint = mixer.kind == "mamba" and deployment.version >= (0, 35)  # of its prefill
        copies = deployment.keeps_states * (1 + has_checkpoint)
        return Kept(layers, 0, None, 0, state / split, 0, 0, 0, 0, copies)
    if isinstance(mixer, Attention):
        decode = prefill = mixer.key_width + mixer.value_width
    elif isinstance(mixer, LatentAttention):
        decode = 2 * mixer.kv_rank + mixer.rotary_width
        expanded = mixer.plain_width + mixer.rotary_width + mixer.value_width
        prefill = decode if mixer.indexer else expanded
    else:
        decode = prefill = 2 * mixer.width
    indexer = mixer.indexer
    return Kept(
        layers,
        cache.per_token / split * cache_element_bytes(served, deployment) / deployment.dcp,
        cache.window,
        # An indexer's keys are 8-bit, with a scale for each 128.
        cache.per_past_token * 33 / 32,
        0,
        (cache.window or 0) + (indexer.top_k if indexer else 0) or math.inf,
        2 * heads * decode,
        2 * heads * prefill,
        indexer.heads * indexer.per_token if indexer else 0,
    )


def _routed(
    experts: Experts, layers: int, hidden: int, deployment: Deployment, held: Format
) -> Routed:
    ranks, outer = deployment.expert_ranks, experts.latent or hidden
    local = math.ceil(experts.count / ranks) if deployment.has_ep else experts.count
    width = experts.expert.width / (1 if deployment.has_ep else ranks)
    each = experts.each(hidden) * width / experts.expert.width
    if held.bits == 4 and held.is_float:  # its kernels work on whole tiles
        each *= _rounded(width, 128) / width * _rounded(outer, 256) / outer
    flops = 2 * each * local * experts.top_k / experts.count
    return Routed(layers, experts.count, experts.top_k, local * each * held.bytes, flops, held)


def _rounded(size: float, unit: int) -> int:
    return math.ceil(size / unit) * unit
