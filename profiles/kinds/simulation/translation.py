"""A simulator input as the training profile that it stands for."""

import math
from dataclasses import dataclass, field
from typing import NoReturn

from engines.findings import Finding
from engines.megatron import balancing, layer_patterns
from profiles.core.profile import InvalidProfile
from profiles.document.document import FORMAT
from profiles.document.values import Number, Values
from profiles.kinds.simulation import definitions
from profiles.kinds.simulation.spec import SimulationInput

Flags = dict[str, str | float | bool]
_PER_NODE = 8
# What the input leaves unsaid is taken as a tuned run of today has it.
_USUAL: Flags = {
    "position-embedding-type": "rope",
    "normalization": "RMSNorm",
    "swiglu": True,
    "untie-embeddings-and-output-weights": True,
    "attention-dropout": 0.0,
    "hidden-dropout": 0.0,
    "cross-entropy-loss-fusion": True,
    "cross-entropy-fusion-impl": "te",
    "overlap-grad-reduce": True,
    "lr": 1e-4,
    "mock-data": True,
    "tokenizer-type": "NullTokenizer",
    "eval-interval": 1000,
    "eval-iters": 10,
    "log-interval": 1,
}


@dataclass
class Translation:
    values: Values = field(default_factory=dict)  # of a training profile
    notes: list[str] = field(default_factory=list)  # how the input was read


def translate(spec: SimulationInput) -> Translation:
    """Raises InvalidProfile for numbers that contradict each other."""
    notes: list[str] = []
    replicas = _replicas(spec, notes)
    flags = _model(spec) | _layout(spec, replicas, notes) | _batch(spec, replicas, notes)
    flags |= _bias(spec, flags, notes) | _recompute(spec, notes) | _zero(spec)
    flags |= definitions.policy(spec.precision.policy_name).flags | _USUAL
    per_node = math.gcd(spec.gpu.num_gpus, _PER_NODE)
    per_node = spec.gpu.num_gpus if spec.gpu.num_gpus <= _PER_NODE else per_node
    settings: Flags = spec.simulator.model_dump(exclude_unset=True)
    settings |= {
        "gpu": spec.gpu.gpu_sku,
        "tokens": spec.train.total_tokens,
        "margin": spec.train.system_overhead_ratio,
    }
    nodes = spec.gpu.num_gpus // per_node
    tables: dict[str, Flags] = {
        "launch": {"backend": "slurm"} if nodes > 1 else {},
        "env": {} if "use-megatron-fsdp" in flags else {"CUDA_DEVICE_MAX_CONNECTIONS": "1"},
        "simulator": settings,
        "megatron": flags,
    }
    tables["launch"] |= {"nodes": nodes, "procs_per_node": per_node}
    values: Values = {("format",): Number(FORMAT), ("kind",): "train"}
    values["script",] = "pretrain_gpt.py"
    for table, entries in tables.items():
        for name, value in entries.items():
            values[table, name] = value if isinstance(value, bool | str) else Number(value)
    return Translation(values, notes)


def _refuse(message: str, *keys: str) -> NoReturn:
    raise InvalidProfile([Finding("error", "inconsistent", message, keys)])


def _divisible(spec: SimulationInput, key: str, by: str) -> None:
    whole, part = (getattr(getattr(spec, k.split(".")[0]), k.split(".")[1]) for k in (key, by))
    if whole % part:
        _refuse(f"{key} {whole} is not divisible by {by} {part}", key, by)


def _model(spec: SimulationInput) -> Flags:
    model = spec.model
    dense, moe = model.num_dense_hidden_layers, model.num_moe_hidden_layers
    if dense + moe != model.num_hidden_layers:
        _refuse(
            f"num_dense_hidden_layers {dense} + num_moe_hidden_layers {moe} = {dense + moe}, "
            f"but num_hidden_layers is {model.num_hidden_layers}",
            *(f"model.num_{kind}hidden_layers" for kind in ("", "dense_", "moe_")),
        )
    needed = ["dense_intermediate_size"] * bool(dense)
    needed += ["moe_intermediate_size", "n_routed_experts", "num_experts_per_tok"] * bool(moe)
    for name in needed:
        if not getattr(model, name):
            _refuse(f"{name} is 0, but there are layers that need it", f"model.{name}")
    _divisible(spec, "model.hidden_size", "model.num_attention_heads")
    for key in ("model.num_attention_heads", "train.seq_len"):
        _divisible(spec, key, "parallel.tp_size")
    flags: Flags = {
        "num-layers": model.num_hidden_layers,
        "hidden-size": model.hidden_size,
        "num-attention-heads": model.num_attention_heads,
        "ffn-hidden-size": model.dense_intermediate_size or model.moe_intermediate_size,
        "vocab-size": model.vocab_size,
        "seq-length": spec.train.seq_len,
        "max-position-embeddings": spec.train.seq_len,
    }
    return flags | _experts(spec) if moe else flags


def _experts(spec: SimulationInput) -> Flags:
    model = spec.model
    if model.num_experts_per_tok > model.n_routed_experts:
        _refuse(
            f"num_experts_per_tok {model.num_experts_per_tok} is above "
            f"n_routed_experts {model.n_routed_experts}",
            "model.num_experts_per_tok",
            "model.n_routed_experts",
        )
    _divisible(spec, "model.n_routed_experts", "parallel.ep_size")
    kinds = [0] * model.num_dense_hidden_layers + [1] * model.num_moe_hidden_layers
    flags: Flags = {
        "num-experts": model.n_routed_experts,
        "moe-layer-freq": layer_patterns.spell(kinds),
        "moe-ffn-hidden-size": model.moe_intermediate_size,
        "moe-router-topk": model.num_experts_per_tok,
        "moe-router-pre-softmax": True,
        "moe-aux-loss-coeff": 0.01,
        "moe-expert-capacity-factor": model.capacity_factor,
        "moe-pad-expert-input-to-capacity": True,
        "moe-token-dispatcher-type": "alltoall",
        "moe-grouped-gemm": True,
        "moe-permute-fusion": True,
    }
    if shared := model.n_shared_experts * model.moe_intermediate_size:
        flags["moe-shared-expert-intermediate-size"] = shared
    return flags


def _replicas(spec: SimulationInput, notes: list[str]) -> int:
    """Megatron's DP. The input's may or may not include the GPUs that EP is taken from."""
    sizes, gpus = spec.parallel, spec.gpu.num_gpus
    carved = sizes.dp_size * sizes.pp_size * sizes.tp_size
    if gpus == carved:
        notes.append(f"read as in Megatron: {gpus} GPUs = DP x PP x TP, and EP is carved from them")
        return sizes.dp_size
    if gpus != carved * sizes.ep_size:
        _refuse(
            f"num_gpus is {gpus}, but dp_size x pp_size x tp_size = {carved} (as in Megatron, "
            f"where EP takes no more GPUs), and with ep_size it is {carved * sizes.ep_size}",
            "gpu.num_gpus",
            *(f"parallel.{name}_size" for name in ("dp", "pp", "ep", "tp")),
        )
    replicas = sizes.dp_size * sizes.ep_size
    notes.append(f"read as {gpus} GPUs = DP x PP x EP x TP, so Megatron's DP is {replicas}")
    return replicas


def _layout(spec: SimulationInput, replicas: int, notes: list[str]) -> Flags:
    sizes, layers = spec.parallel, spec.model.num_hidden_layers
    tp, pp, ep = sizes.tp_size, sizes.pp_size, sizes.ep_size
    flags: Flags = {"tensor-model-parallel-size": tp, "pipeline-model-parallel-size": pp}
    flags |= {"sequence-parallel": True} if tp > 1 else {}
    if pp > layers:
        _refuse(f"pp_size {pp} is above num_hidden_layers {layers}", "parallel.pp_size")
    each, rest = divmod(layers, pp)
    if rest:  # the ends also hold the embedding and the loss, so they are the last to get more
        fuller = {*[*range(pp - 2, -1, -1)][:rest]}
        counts = [each + (rank in fuller) for rank in range(pp)]
        flags["pipeline-model-parallel-layout"] = balancing.spelled(counts)
        notes.append(f"{layers} layers on {pp} stages: {rest} have {each + 1}, and the rest {each}")
    if spec.model.num_moe_hidden_layers:
        if replicas * tp % ep:
            _refuse(
                f"ep_size {ep} does not divide the {replicas * tp} GPUs of a pipeline stage",
                "parallel.ep_size",
            )
        etp = math.gcd(tp, replicas * tp // ep)
        flags |= {"expert-model-parallel-size": ep, "expert-tensor-parallel-size": etp}
    return flags


def _batch(spec: SimulationInput, replicas: int, notes: list[str]) -> Flags:
    train, dp = spec.train, spec.parallel.dp_size
    batch, count = train.global_batch_size, train.num_micro_batches
    keys = ("train.global_batch_size", "train.num_micro_batches", "parallel.dp_size")
    if batch % (dp * count):
        _refuse(
            f"global_batch_size {batch} is not divisible by dp_size {dp} x "
            f"num_micro_batches {count} = {dp * count}",
            *keys,
        )
    if batch % replicas:
        _refuse(
            f"global_batch_size {batch} is not divisible by dp_size x ep_size = {replicas}: "
            "each EP rank takes sequences of its own",
            *keys,
        )
    own = batch // replicas
    size = math.gcd(own, max(own // count, 1))
    if own // size != count:
        notes.append(f"the EP ranks divide the batch, so each runs {own // size} microbatches")
    steps = math.ceil(train.total_tokens / (batch * train.seq_len))
    return {"micro-batch-size": size, "global-batch-size": batch, "train-iters": steps}


def _bias(spec: SimulationInput, flags: Flags, notes: list[str]) -> Flags:
    if not spec.model.beta_bias:
        return {"disable-bias-linear": True}
    is_split = flags.get("expert-tensor-parallel-size", 1) != 1
    if not (is_split or "moe-shared-expert-intermediate-size" in flags):
        return {}
    notes.append("Megatron's shared or split experts have no bias, so only attention gets one")
    return {"disable-bias-linear": True, "add-qkv-bias": True}


def _recompute(spec: SimulationInput, notes: list[str]) -> Flags:
    train = spec.train
    if not (train.use_activation_checkpoint and train.ckpt_ratio):
        return {}
    layers = math.ceil(spec.model.num_hidden_layers / spec.parallel.pp_size)
    count = max(math.floor(train.ckpt_ratio * layers + 0.5), 1)
    if count != train.ckpt_ratio * layers:
        notes.append(f"ckpt_ratio {train.ckpt_ratio:g} is {count} of a stage's {layers} layers")
    return {
        "recompute-granularity": "full",
        "recompute-method": "block",
        "recompute-num-layers": count,
    }


def _zero(spec: SimulationInput) -> Flags:
    stage = spec.train.zero_stage if spec.train.use_zero_ else 0
    sharded: Flags = {"use-distributed-optimizer": True, "overlap-param-gather": True}
    if stage < 2:
        return sharded if stage else {}
    return sharded | {
        "use-megatron-fsdp": True,
        "data-parallel-sharding-strategy": "optim_grads" if stage == 2 else "optim_grads_params",
        "ckpt-format": "fsdp_dtensor",
    }
