"""A server's settings, with its release's defaults for those that are not given."""

from dataclasses import dataclass

from engines.simulator.hardware import Gpu
from engines.vllm.arguments import Arguments
from engines.vllm.release import Version

TP, PP, DP = (f"{way}-parallel-size" for way in ("tensor", "pipeline", "data"))
EP, DCP = "enable-expert-parallel", "decode-context-parallel-size"
LENGTH, SHARE = "max-model-len", "gpu-memory-utilization"
SEQUENCES, BATCHED = "max-num-seqs", "max-num-batched-tokens"
_GATHERING = ("auto", "naive", "allgather_reducescatter")
_LARGEST = 10**15  # of any count, so that arithmetic stays finite


@dataclass(frozen=True)
class Deployment:
    version: Version
    tp: int
    pp: int
    dp: int
    has_ep: bool
    dcp: int
    max_length: int
    fits_length: bool  # --max-model-len auto: vLLM shortens it to what the cache holds
    share: float  # of a GPU's memory
    max_sequences: int  # for each DP engine, as is the next
    batched_tokens: int
    element_bytes: int  # of activations, and of weights that are not quantised
    cache_dtype: str
    mamba_dtype: str  # of all that a recurrent layer keeps
    state_dtype: str  # the same, but for its convolution
    quantization: str  # as the flag gives it
    block_tokens: int
    cache_bytes: int | None  # where flags set the cache's size, as with the next
    cache_blocks: int | None
    offloaded_gib: float
    is_eager: bool
    keeps_states: bool  # of recurrent layers, for the prefix cache
    schedules_ahead: bool  # the host prepares a step while the last one runs
    dispatches: bool  # tokens go only to their experts' GPUs, and not to all
    is_text_only: bool

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def expert_ranks(self) -> int:
        """vLLM spreads experts over DP x TP: whole ones with EP, and else a slice of each."""
        return self.tp * self.dp

    @property
    def tokens_in_flight(self) -> int:
        """For which a sliding layer keeps room beside its window."""
        batches = self.pp + self.schedules_ahead if self.version >= (0, 29) else 1
        return batches * self.batched_tokens

    @property
    def layout(self) -> str:
        sizes = {"TP": self.tp, "PP": self.pp, "DP": self.dp, "DCP": self.dcp}
        named = [f"{name}{size}" for name, size in sizes.items() if size > 1 or name == "TP"]
        return " ".join(named + ["EP"] * self.has_ep)


def of(arguments: Arguments, gpu: Gpu, longest: int, *, is_offline: bool = False) -> Deployment:
    """`longest` is the model's own length. A sweep's engine is offline, and batches more."""

    def count(name: str, otherwise: int) -> int:
        return min(max(1, int(arguments.get(name, otherwise))), _LARGEST)

    release, given = arguments.release, arguments.get
    length = longest if given(LENGTH, -1) < 1 else count(LENGTH, 1)
    is_large = gpu.memory_gib >= 70 and "A100" not in gpu.name.upper()
    is_huge = gpu.memory_gib >= 160 and release.version >= (0, 28)
    sequences = 1024 if is_large else 256
    batched = (16384 if is_large else 8192) if is_offline or is_huge else 8192 if is_large else 2048
    if given("performance-mode") == "throughput":
        sequences, batched = 2 * sequences, 2 * batched
    if given("enable-chunked-prefill") is False:
        batched = max(batched, length)
    batched = count(BATCHED, min(batched, count(SEQUENCES, sequences) * length))
    share = release.flag(f"--{SHARE}")
    return Deployment(
        version=release.version,
        tp=count(TP, 1),
        pp=count(PP, 1),
        dp=count(DP, 1),
        has_ep=bool(given(EP)),
        dcp=count(DCP, 1),
        max_length=length,
        fits_length=given(LENGTH) == -1,
        share=given(SHARE, float(share.default) if share else 0.9),
        max_sequences=count(SEQUENCES, min(sequences, batched)),
        batched_tokens=batched,
        element_bytes=4 if given("dtype") in ("float32", "float") else 2,
        cache_dtype=given("kv-cache-dtype", "auto"),
        mamba_dtype=given("mamba-cache-dtype", "auto"),
        state_dtype=given("mamba-ssm-cache-dtype", "auto"),
        quantization=given("quantization", ""),
        block_tokens=count("block-size", 16),
        cache_bytes=given("kv-cache-memory-bytes") and count("kv-cache-memory-bytes", 1),
        cache_blocks=given("num-gpu-blocks-override") and count("num-gpu-blocks-override", 1),
        offloaded_gib=given("cpu-offload-gb", 0),
        is_eager=bool(given("enforce-eager")),
        keeps_states=bool(given("enable-prefix-caching", release.version >= (0, 29))),
        schedules_ahead=bool(given("async-scheduling", release.version >= (0, 14))),
        dispatches=bool(given(EP)) and given("all2all-backend", "auto") not in _GATHERING,
        is_text_only=bool(given("language-model-only")),
    )
