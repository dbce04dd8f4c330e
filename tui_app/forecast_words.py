"""How both front ends put an estimate into words."""

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import GIB, Estimate
from engines.simulator.search import Outcome
from tui_app import wording

LAYOUT_HEADINGS = ("TP", "CP", "PP", "VPP", "EP", "ETP", "Micro", "Step", "MFU", "GiB", "Recompute")


def seconds(value: float) -> str:
    return f"{value:.3g}" if value < 1000 else wording.number(value)


def gib(count: float) -> str:
    return f"{count / GIB:.1f}" if count < 1e4 * GIB else wording.number(count / GIB)


def fit(estimate: Estimate) -> str:
    gpu, peak = estimate.scenario.gpu, gib(estimate.peak)
    usable = gib(estimate.scenario.usable_bytes)
    if estimate.fits:
        return f"fits {gpu.name}: peak {peak} of {usable} GiB usable"
    return f"{gib(-estimate.headroom)} GiB too much for {gpu.name}: peak {peak}, usable {usable}"


def step(estimate: Estimate) -> str:
    low, high = map(seconds, estimate.step_range_s)
    return f"{seconds(estimate.step_s)} s a step ({low} to {high})"


def timing(estimate: Estimate) -> list[str]:
    return [f"{wording.number(estimate.tokens_per_s)} tokens/s", f"MFU {estimate.mfu:.0%}"]


def budget(estimate: Estimate) -> str:
    tokens, days, hours = estimate.token_budget, estimate.days, estimate.gpu_hours
    if tokens is None or days is None or hours is None:
        return "no token budget: set simulator.tokens"
    count = wording.parameters(round(tokens)).removesuffix(" params")
    time = f"{seconds(days)} days" if days >= 1 else wording.duration(days * 86400)
    return f"{count} tokens in {time}, {wording.number(hours)} GPU-hours"


def model(run: MegatronConfig) -> str:
    total, active = parameters.total(run), parameters.active(run)
    used = f", {wording.parameters(active).removesuffix(' params')} active" * (active < total)
    return wording.parameters(total) + used


def layout(run: MegatronConfig) -> str:
    sizes = {"TP": run.tp, "CP": run.cp, "PP": run.pp, "DP": run.dp}
    product = " x ".join(f"{name}{size}" for name, size in sizes.items() if size > 1)
    experts = f", EP{run.ep}" * (run.ep > 1) + f" x ETP{run.etp}" * (run.ep > 1 and run.etp > 1)
    return f"{run.ranks} GPUs = {product}{experts}" if product else "1 GPU"


def layout_cells(estimate: Estimate) -> list[str]:
    run = estimate.run
    sizes = (run.tp, run.cp, run.pp, run.vpp, run.ep, run.etp, run.micro_batch)
    recompute = "full" if run.recompute == "full" else " ".join(run.recomputed) or "none"
    figures = (f"{seconds(estimate.step_s)} s", f"{estimate.mfu:.0%}", gib(estimate.peak))
    return [*map(str, sizes), *figures, recompute]


def no_fit(outcome: Outcome) -> str:
    if outcome.closest and outcome.shortfall:
        found = outcome.closest.estimate
        sizes = layout(found.run).rpartition("= ")[2]
        cause = (
            f"Nothing fits on {outcome.gpus} GPUs. The closest layout, {sizes}, peaks at "
            f"{gib(found.peak)} GiB: {gib(outcome.shortfall)} GiB too much."
        )
        if not (found.run.use_distributed_optimizer or found.run.uses_fsdp):
            cause += " --use-distributed-optimizer would help."
    else:
        cause = f"No layout divides this model and its global batch among {outcome.gpus} GPUs."
    if outcome.enough_gpus:
        return f"{cause} {outcome.enough_gpus} GPUs would do."
    return f"{cause} More GPUs would not do, with this global batch."
