"""What holds a step back, in words."""

from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import Estimate

LABELS = {
    "products": "matrix products",
    "attention": "attention",
    "memory_bound": "elementwise ops",
    "recompute": "recompute",
    "tp": "TP traffic",
    "cp": "CP traffic",
    "ep": "EP traffic",
    "offload": "offloading",
    "host": "kernel launches",
    "pp": "PP traffic",
    "bubble": "pipeline bubble",
    "dp": "DP traffic",
    "optimizer": "optimizer",
    "margin": "margin",
}
_USEFUL = ("products", "attention", "margin")
_WORTH_NAMING = 0.12
_UNEVEN = 1.1


def describe(estimate: Estimate) -> str:
    times = estimate.times._asdict()
    name = max((name for name in times if name not in _USEFUL), key=times.__getitem__)
    share, uneven = times[name] / estimate.step_s, estimate.unevenness
    if uneven > _UNEVEN and 1 - 1 / uneven > share:
        return (
            f"Uneven stages: PP rank {estimate.slowest} has {uneven - 1:.0%} more work than the "
            "mean, and the others wait for it. Move layers off it."
        )
    if share < _WORTH_NAMING:
        useful = (times["products"] + times["attention"]) / estimate.step_s
        return f"Compute-bound: products and attention take {useful:.0%}, and no overhead is large."
    cause, remedy = _explained(name, estimate)
    return f"{cause} {share:.0%} of the step. {remedy}"


def _fusions(run: MegatronConfig) -> str:
    wanted = ["moe-permute-fusion", "moe-router-fusion"] * run.has_moe_layers
    steps = [f"add --{f}" for f in (*wanted, "cross-entropy-loss-fusion") if f not in run.given]
    steps += [f"drop --{f}" for f in ("no-rope-fusion", "no-bias-swiglu-fusion") if f in run.given]
    return f"Fuse kernels: {', '.join(steps)}." if steps else ""


def _explained(name: str, estimate: Estimate) -> tuple[str, str]:
    run, domain = estimate.run, estimate.scenario.gpu.scale_up_domain
    if name == "ep" and run.ep * run.etp > domain:
        flex = "" if run.moe_token_dispatcher_type == "flex" else ", or use the flex dispatcher"
        return "EP traffic between nodes takes", f"Keep EP x ETP within {domain}{flex}."
    if name == "dp" and (run.use_megatron_fsdp or run.use_torch_fsdp2):
        return "ZeRO's traffic for each microbatch takes", "Raise the micro-batch, or use ZeRO-1."
    overlaps, less_tp = run.overlap_grad_reduce, ", or lower TP" * (run.tp > 1)
    return {
        "memory_bound": (
            "Elementwise ops (norms, activations, token sorting) take",
            _fusions(run) or f"Raise the micro-batch{less_tp}.",
        ),
        "recompute": ("Recompute takes", "More GPUs or more PP may make room to do without it."),
        "tp": (
            "TP traffic takes",
            "Lower TP" + ", or overlap it" * (not run.tp_comm_overlap) + ".",
        ),
        "cp": ("CP traffic takes", "Lower CP, or keep TP x CP within a node."),
        "ep": ("EP traffic takes", "Lower EP, or overlap it."),
        "offload": ("Offloading takes", "Offload fewer modules, or recompute them."),
        "host": ("Waiting for kernel launches takes", f"Raise the micro-batch{less_tp}."),
        "pp": ("Transfers between stages take", "Use fewer virtual stages."),
        "bubble": ("The pipeline bubble takes", "Use more microbatches or virtual stages."),
        "dp": ("DP traffic takes", "Raise the global batch." if overlaps else "Overlap it."),
        "optimizer": ("The optimizer takes", "Raise the global batch."),
    }[name]
