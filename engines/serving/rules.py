"""What ends vLLM at start-up, once its parser has taken the flags."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from engines.findings import Severity
from engines.models.mixers import Attention, LatentAttention
from engines.serving import deployment, memory, shard
from engines.serving.deployment import (
    BATCHED,
    DCP,
    DP,
    EP,
    LENGTH,
    PP,
    SEQUENCES,
    SHARE,
    TP,
    Deployment,
)
from engines.serving.estimate import Estimate
from engines.serving.memory import GIB
from engines.serving.storage import Format, formats_of
from engines.serving.subject import Subject
from engines.serving.tuning import MEMORY, MemoryTuning
from engines.simulator.hardware import Gpu
from engines.vllm.arguments import Arguments, Change, Fault

_LOCAL = "data-parallel-size-local"
_LAST_WITH_WHOLE_BLOCKS, _FINEST_BLOCK = (0, 24), 32
_VOCABULARY_PADDING, _LARGEST_BLOCK = 64, 128
# A launch is refused for memory only if it would not fit with this little beside the weights.
_LEAST_OVERHEAD = MemoryTuning(*(size / 2 for size in MEMORY))
_NEEDS = {
    "enable-auto-tool-choice": "tool-call-parser",
    "enable-log-outputs": "enable-log-requests",
    "enable-eplb": EP,
    "enable-elastic-ep": "enable-eplb",
    "collect-detailed-traces": "otlp-traces-endpoint",
}
_AT_MOST = {"max-num-active-seqs": SEQUENCES, _LOCAL: DP}


@dataclass(frozen=True)
class Launch:
    arguments: Arguments
    subject: Subject | None
    gpu: Gpu
    is_gpu_known: bool = True
    is_offline: bool = False  # `vllm bench throughput`
    allows_any_length: bool = False  # VLLM_ALLOW_LONG_MAX_MODEL_LEN

    @cached_property
    def deployment(self) -> Deployment:
        longest = self.subject.length if self.subject else 1 << 30
        return deployment.of(self.arguments, self.gpu, longest, is_offline=self.is_offline)

    @cached_property
    def estimate(self) -> Estimate | None:
        served = self.subject.served if self.subject else None
        return Estimate(served, self.deployment, self.gpu) if served else None

    @property
    def local_gpus(self) -> int:
        """On the node that the command runs on."""
        given, sizes = self.arguments.get, self.deployment
        if (nodes := given("nnodes", 1)) > 1:
            return max(1, int(sizes.gpus // nodes))
        is_one_rank = given("data-parallel-external-lb") or given("data-parallel-rank") is not None
        return int(sizes.tp * sizes.pp * given(_LOCAL, 1 if is_one_rank else sizes.dp))


def faults(launch: Launch) -> list[Fault]:
    """Memory is judged only for a layout that can be built."""
    found = [fault for rule in _RULES for fault in rule(launch)]
    is_built = not any(fault.rule in _OF_THE_SHAPE for fault in found)
    return [*found, *_room(launch)] if is_built else found


def _error(rule: str, message: str, *flags: str, **fix: int | None) -> Fault:
    change = {name.replace("_", "-"): v if v is None else str(v) for name, v in fix.items()}
    return Fault("error", rule, message, flags, [change] if fix else [])


def _companions(launch: Launch) -> Iterator[Fault]:
    given, sizes = launch.arguments.get, launch.deployment
    for flag, needed in _NEEDS.items():
        if given(flag) and not given(needed) and launch.arguments.release.flag(f"--{needed}"):
            fixes: list[Change] = [{needed: True}] if needed.startswith("enable") else []
            message = f"--{flag} needs --{needed}"
            yield Fault("error", "needs-flag", message, (flag,), [*fixes, {flag: None}])
    limits = {SEQUENCES: sizes.max_sequences, DP: sizes.dp}
    for flag, other in _AT_MOST.items():
        if given(flag, 0) > limits[other]:
            message = f"--{flag} {given(flag)} is above --{other} {limits[other]}"
            yield Fault("error", "above-flag", message, (flag, other), [{flag: str(limits[other])}])
    if given("enable-lora") and given("max-cpu-loras", math.inf) < given("max-loras", 1):
        message = "--max-cpu-loras is below --max-loras"
        yield _error("above-flag", message, "max-cpu-loras", max_cpu_loras=None)
    if given("enable-eplb") and sizes.expert_ranks == 1:
        message = "--enable-eplb needs TP or DP above 1"
        yield _error("needs-flag", message, "enable-eplb", enable_eplb=None)


def _batches(launch: Launch) -> Iterator[Fault]:
    given, sizes = launch.arguments.get, launch.deployment
    if given(BATCHED, math.inf) < given(SEQUENCES, 0):
        message = f"--{BATCHED} {given(BATCHED)} is below --{SEQUENCES} {given(SEQUENCES)}"
        yield _error("batch", message, BATCHED, SEQUENCES, max_num_seqs=given(BATCHED))
    if not (launch.subject or given(LENGTH, 0) > 0):
        return
    length = f"max_model_len {sizes.max_length}"
    if given("enable-chunked-prefill") is False and sizes.batched_tokens < sizes.max_length:
        message = f"without chunked prefill, --{BATCHED} {given(BATCHED)} cannot be below {length}"
        yield _error("batch", message, BATCHED, max_num_batched_tokens=sizes.max_length)
    if given(flag := "long-prefill-token-threshold", 0) > sizes.max_length:
        severity: Severity = "error" if sizes.version >= (0, 35) else "warning"
        yield Fault(severity, "batch", f"--{flag} is above {length}", (flag,), [{flag: None}])


def _engines(launch: Launch) -> Iterator[Fault]:
    given, sizes = launch.arguments.get, launch.deployment
    is_launched = given("distributed-executor-backend") == "external_launcher"
    if launch.is_offline and sizes.dp > 1 and not is_launched:
        message = 'vllm bench throughput refuses DP above 1; mode = "load" can measure it'
        as_tp = {DP: None, TP: str(sizes.expert_ranks)}
        yield Fault("error", "sweep-dp", message, (DP,), [as_tp, {DP: None}])
    if given(flag := "data-parallel-rank", 0) >= sizes.dp > 1:
        yield _error("above-flag", f"--{flag} counts from 0, and DP is {sizes.dp}", flag)
    for flag in ("data-parallel-external-lb", "data-parallel-rank") if sizes.dp == 1 else ():
        if given(flag, False) is not False:
            message = f"--{flag} needs DP above 1"
            yield Fault("error", "needs-flag", message, (flag,), [{flag: None}])
    is_placed = _LOCAL in launch.arguments.values or given("nnodes", 1) > 1
    if given(flag := "data-parallel-hybrid-lb") and not is_placed:
        yield Fault("error", "needs-flag", f"--{flag} needs --{_LOCAL}", (flag,), [{flag: None}])
    if (nodes := given("nnodes", 1)) > 1 and sizes.gpus % nodes:
        yield _error("nodes", f"--nnodes {nodes} does not divide {sizes.gpus} GPUs", "nnodes")
    if 1 < nodes <= given("node-rank", 0):
        yield _error("nodes", f"--node-rank counts from 0, and --nnodes is {nodes}", "node-rank")


def _length(launch: Launch) -> Iterator[Fault]:
    longest, asked = launch.subject and launch.subject.longest, launch.arguments.get(LENGTH, 0)
    if launch.arguments.get(LENGTH) == 0:
        yield _error("max-model-len", f"--{LENGTH} cannot be 0", LENGTH, max_model_len=None)
    elif longest and asked > longest and not launch.allows_any_length:
        message = f"max_model_len {asked} is above the {longest} that its config.json allows"
        yield _error("max-model-len", message, LENGTH, max_model_len=longest)


def _heads(launch: Launch) -> Iterator[Fault]:
    subject, tp, dcp = launch.subject, launch.deployment.tp, launch.deployment.dcp
    heads, kv_heads = (subject.heads, subject.kv_heads) if subject else (None, None)
    if heads and heads % tp:
        yield _error("heads", f"its {heads} attention heads are not divisible by tp {tp}", TP)
    elif kv_heads and kv_heads % tp and tp % kv_heads:
        yield _error(
            "heads", f"neither of its {kv_heads} KV heads and tp {tp} divides the other", TP
        )
    elif dcp > 1 and launch.arguments.get("prefill-context-parallel-size", 1) == 1:
        message = f"DCP {dcp} does not divide tp {tp}" * bool(tp % dcp)
        if heads and kv_heads and (dcp > tp // kv_heads or heads // kv_heads % dcp):
            message = (
                message or f"DCP {dcp} needs its {kv_heads} KV heads repeated {dcp} times by TP"
            )
        yield from [Fault("error", "dcp", message, (DCP, TP), [{DCP: None}])] * bool(message)


def _widths(launch: Launch) -> Iterator[Fault]:
    if not launch.estimate or any(_heads(launch)):
        return
    served, sizes = launch.estimate.served, launch.deployment
    model, tp = served.model, sizes.tp
    formats = formats_of(served, sizes.element_bytes, sizes.quantization)
    if sizes.has_ep and not model.experts:
        yield Fault(
            "error", "no-experts", f"--{EP} needs a model with experts", (EP,), [{EP: None}]
        )
    if sizes.pp > len(model.layers):
        message = f"PP {sizes.pp} is above its {len(model.layers)} layers, so a stage has none"
        yield Fault("warning", "stages", message, (PP,), [{PP: str(len(model.layers))}])
    padded = math.ceil(model.vocabulary / _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    parts = {("padded vocabulary", padded, tp, formats.plain): None}
    for layer in shard.distinct_layers(served):
        if isinstance(mixer := layer.mixer, Attention | LatentAttention):
            parts["attention width", mixer.heads * mixer.value_width, tp, formats.mixer] = None
        if layer.mlp:
            parts["MLP width", layer.mlp.width, tp, formats.mlp] = None
        if layer.experts and not sizes.has_ep:
            width = layer.experts.expert.width
            parts["expert width", width, sizes.expert_ranks, formats.experts] = None
        if layer.experts and layer.experts.shared:
            width, ranks = layer.experts.shared.width, shard.shared_ranks(served, sizes)
            parts["shared expert width", width, ranks, formats.shared] = None
    found = [fault for part in parts if (fault := _division(launch, *part))]
    yield from sorted(found, key=lambda fault: fault.severity != "error")[:1]


def _division(launch: Launch, part: str, width: int, ranks: int, held: Format) -> Fault | None:
    by = f"tp {ranks}" if ranks == launch.deployment.tp else f"tp x DP = {ranks}"
    if width % ranks:
        return _error("widths", f"its {part} {width} is not divisible by {by}", TP)
    block, each = held.block[1] if held.block else 1, width // ranks
    if ranks == 1 or each % block == 0 or (held.is_float and held.bits == 4):  # which is padded
        return None
    message = f"its {part} {width} over {by} is {each}, no multiple of the {block}-wide "
    message += "quantisation block"
    release, is_routed = launch.arguments.release, part == "expert width"
    if not held.is_float:  # some kernels then split the groups, and others refuse
        return Fault("warning" if is_routed else "error", "blocks", message, (TP,))
    stored = launch.estimate and launch.estimate.served.model.quantization
    can_refine = is_routed and stored and stored.method == "fp8" and each % _FINEST_BLOCK == 0
    if can_refine and release.is_known and release.version > _LAST_WITH_WHOLE_BLOCKS:
        slower = "; from vLLM 0.29 that runs, but only on Triton's kernels"
        return Fault("warning", "blocks", message + slower, (TP,))
    later = "; if your vLLM is 0.29 or later, which can split blocks, set vllm_version"
    return _error("blocks", message + later * bool(can_refine and not release.is_known), TP)


def _quantization(launch: Launch) -> Iterator[Fault]:
    asked, estimate = launch.deployment.quantization, launch.estimate
    stored = estimate.served.model.quantization if estimate else None
    plain = ("fp8", "awq", "gptq", "compressed-tensors", "bitsandbytes")
    if stored and asked in plain and stored.method in plain and asked != stored.method:
        message = f"--quantization is {asked}, but its config.json says {stored.method}"
        yield _error("quantization", message, "quantization", quantization=None)
    elif estimate and not stored and asked.startswith(("awq", "gptq")):
        message = f"--quantization {asked} needs weights that are stored so; config.json has none"
        if not (launch.subject and launch.subject.has_quantization_file):
            yield _error("quantization", message, "quantization", quantization=None)


def _cache_dtype(launch: Launch) -> Iterator[Fault]:
    asked, halves = launch.deployment.cache_dtype, ("float16", "bfloat16")
    dtype = launch.arguments.get("dtype", "auto").replace("half", "float16")
    if dtype == "auto":  # under which 32-bit weights are narrowed to what the GPU prefers
        stored = launch.estimate and launch.estimate.served.model.dtype
        dtype = stored if stored in halves else asked
    if asked in halves and asked != dtype:
        severity: Severity = "error" if launch.deployment.version >= (0, 35) else "warning"
        message = f"--kv-cache-dtype {asked} differs from the model's {dtype}"
        yield Fault(
            severity, "cache-dtype", message, ("kv-cache-dtype",), [{"kv-cache-dtype": None}]
        )


def _room(launch: Launch) -> Iterator[Fault]:
    subject, sizes, estimate = launch.subject, launch.deployment, launch.estimate
    if not subject:
        return
    gib, release = launch.gpu.memory_gib, launch.arguments.release
    hint = "; set gpu_gib if yours have more" * (not launch.is_gpu_known)
    # Unless told a share, the latest releases take whatever is free once they have warmed up.
    takes_all = release.is_known and release.flag("--enable-extensible-kv-cache")
    share = 1 if takes_all and SHARE not in launch.arguments.values else sizes.share
    if estimate:
        weights = estimate.memory.weights
    else:
        weights = subject.stored_bytes(sizes.element_bytes) / sizes.gpus
        weights -= sizes.offloaded_gib * GIB
    if weights >= memory.usable_bytes(gib, 1 if sizes.cache_bytes else sizes.share):
        is_sure = launch.is_gpu_known and weights >= memory.usable_bytes(gib, share)
        is_sure &= bool(estimate or not sizes.quantization)
        message = f"its weights need {weights / GIB:.1f} GiB on each of {sizes.gpus} GPUs, and "
        message += f"cannot fit in {sizes.share:.0%} of {gib:.0f} GiB{hint}"
        yield Fault("error" if is_sure else "warning", "weights", message, (TP, SHARE))
    elif estimate and not estimate.memory.fits:
        yield _too_small(launch, estimate, share, hint)
    elif not estimate and subject.is_named:
        message = f"its weights are only roughly checked, and its cache not: {subject.problem}"
        yield Fault("warning", "not-sized", message)


def _too_small(launch: Launch, estimate: Estimate, share: float, hint: str) -> Fault:
    found, sizes, gib = estimate.memory, launch.deployment, launch.gpu.memory_gib
    best = replace(estimate, deployment=replace(sizes, share=share), memory_tuning=_LEAST_OVERHEAD)
    is_sure = launch.is_gpu_known and not best.memory.fits
    has = f"about {found.cache / GIB:.3g} of {gib:.0f} GiB is left for it{hint}"
    if sizes.cache_blocks:  # whose size depends on the backend
        block = launch.arguments.get("block-size", _LARGEST_BLOCK)
        is_sure = sizes.cache_blocks * block * sizes.dcp < sizes.max_length
        has = f"--num-gpu-blocks-override is {sizes.cache_blocks}"
    elif sizes.cache_bytes and sizes.cache_bytes < found.request:
        is_sure, has = True, f"--kv-cache-memory-bytes gives {sizes.cache_bytes / GIB:.3g}"
    needs = f"one request of {sizes.max_length} tokens needs {found.request / GIB:.3g} GiB"
    # Well within the estimate's error, and a round number.
    length = 1 << int(0.9 * memory.longest_request(found, sizes)).bit_length() >> 1
    fixes = [{LENGTH: str(length)}] if length else []
    message = f"{needs} of KV cache, and {has}"
    return Fault("error" if is_sure else "warning", "kv-cache", message, (LENGTH, TP), fixes)


_RULES: tuple[Callable[[Launch], Iterator[Fault]], ...]
_RULES = (_companions, _batches, _engines, _length, _heads, _widths, _quantization, _cache_dtype)
_OF_THE_SHAPE = ("heads", "widths", "stages", "max-model-len")
