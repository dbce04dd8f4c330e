"""What a search may switch on beside the layout: fused kernels, overlap, a dispatcher and FP8."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from engines.errors import UserError
from engines.megatron import checker
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import BACKEND, DISPATCHER
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Change
from engines.simulator.hardware import Gpu

SHARED_OVERLAP, TP_OVERLAP = "moe-shared-expert-overlap", "tp-comm-overlap"
EP_OVERLAP: Change = {OVERLAP: True, "delay-wgrad-compute": True, SHARED_OVERLAP: None}
ALL_TO_ALL: Change = {DISPATCHER: "alltoall", BACKEND: None, "moe-enable-deepep": None}
RECOMPUTE = "recompute-granularity"
MOST_ROWS = 10


@dataclass(frozen=True)
class Constraints:
    """What the user asks of a search."""

    sizes: Mapping[str, int] = field(default_factory=dict)  # by the names of a Grid, pp and vpp
    flags: Collection[str] = ()  # that stay as the launch has them, set or not
    allows_fp8: bool = False
    is_upper_bound: bool = False  # the number of GPUs
    rows: int = MOST_ROWS  # of the fastest layouts; fewer are found sooner

    def allow(self, **sizes: int) -> bool:
        return all(self.sizes.get(name, size) == size for name, size in sizes.items())

    def spare(self, run: MegatronConfig, change: Change) -> bool:
        """Whether the change leaves the pinned flags as they are."""
        return all(is_as(run, flag, change[flag]) for flag in change if flag in self.flags)


def is_as(run: MegatronConfig, flag: str, value: str | float | bool | None) -> bool:
    return run.given.get(flag) == (None if value is None else [] if value is True else [str(value)])


def complaints(run: MegatronConfig) -> set[tuple[str, tuple[str, ...]]]:
    """By these, a change is judged: it must add none, for the user's own release of Megatron."""
    findings = checker.check(run, fixes=False).findings
    return {(f.rule, f.keys) for f in findings if f.rule != "needs-recent-megatron"}


def is_tunable(run: MegatronConfig) -> bool:
    return run.transformer_impl == "transformer_engine" and not run.deterministic_mode


def always_good(run: MegatronConfig) -> list[Change]:
    """Those that change no result but for rounding, and help under any layout."""
    flags = ["cross-entropy-loss-fusion", "overlap-grad-reduce"]
    flags += ["overlap-param-gather"] * run.use_distributed_optimizer
    if run.has_moe_layers:
        flags += ["moe-permute-fusion", "moe-router-fusion"]
        flags += ["moe-grouped-gemm"] * ("no-moe-grouped-gemm" not in run.given)
        flags += [SHARED_OVERLAP] * run.has_shared_experts
    return [{flag: True} for flag in flags]


def fp8(run: MegatronConfig, gpu: Gpu) -> Change:
    """With the finest scales that the GPU supports, as those are the safest."""
    if not gpu.fp8_tflops:
        raise UserError(f"{gpu.name} has no FP8 units")
    if run.fp8_format or run.fp4_format or not run.bf16:
        return {}
    is_mx = gpu.generation.startswith("blackwell")
    change: Change = {"fp8-format": "e4m3", "fp8-recipe": "mxfp8" if is_mx else "blockwise"}
    if run.use_distributed_optimizer:
        change = {
            **change,
            "fp8-param-gather": True,
            "reuse-grad-buf-for-mxfp8-param-ag": is_mx or None,
        }
    return {**change, "moe-router-padding-for-quantization": run.has_moe_layers or None}


def dispatchers(run: MegatronConfig, gpu: Gpu) -> list[Change]:
    if run.given.get(DISPATCHER) == ["flex"]:
        return [ALL_TO_ALL, {}]
    return [ALL_TO_ALL, *[_flex(run, gpu)] * gpu.has_deepep]


def _flex(run: MegatronConfig, gpu: Gpu) -> Change:
    """Both libraries take the router's weights in FP32."""
    backend = "hybridep" if gpu.is_rack else "deepep"
    return {
        SHARED_OVERLAP: SHARED_OVERLAP in run.given or None,  # only the newest Megatron has both
        DISPATCHER: "flex",
        BACKEND: backend,
        "moe-router-dtype": run.moe_router_dtype or "fp32",
    }
