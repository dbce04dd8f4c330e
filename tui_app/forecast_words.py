"""How both front ends put an estimate into words."""

import itertools

from engines.megatron import parameters, stages
from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import GIB, Estimate
from engines.simulator.search import Outcome
from tui_app import wording

_SIZES = ("TP", "CP", "PP", "VPP", "EP", "ETP", "DP", "Micro")
LAYOUT_HEADINGS = (*_SIZES, "Step", "Tok/s", "MFU", "Days", "GiB", "With", "Recompute")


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
        return "no token budget: set simulator.tokens, as in 2T"
    count = wording.parameters(round(tokens)).removesuffix(" params")
    low, high = estimate.days_range or (days, days)
    if days >= 1:
        time = f"{seconds(days)} days ({seconds(low)} to {seconds(high)})"
    else:
        time = "{} ({} to {})".format(*(wording.duration(n * 86400) for n in (days, low, high)))
    return f"{count} tokens in {time}, {wording.number(hours)} GPU-hours"


def pauses(estimate: Estimate) -> str:
    """The shares of the days that are not training, as an addition to a line."""
    if not (whole := estimate.duration):
        return ""
    parts = {
        "validation": whole.evaluation_s,
        "saving": whole.saving_s,
        "restarts": whole.starting_s,
    }
    shares = [
        f"{name} {s / whole.total_s:.1%}" for name, s in parts.items() if s > whole.total_s / 2000
    ]
    return f"; of the time, {', '.join(shares)}" * bool(shares)


def model(run: MegatronConfig, counts: tuple[int, int] | None = None) -> str:
    total, active = counts or (parameters.total(run), parameters.active(run))
    used = f", {wording.parameters(active).removesuffix(' params')} active" * (active < total)
    return wording.parameters(total) + used


def layout(run: MegatronConfig) -> str:
    sizes = {"TP": run.tp, "CP": run.cp, "PP": run.pp, "DP": run.dp}
    product = " x ".join(f"{name}{size}" for name, size in sizes.items() if size > 1)
    experts = f", EP{run.ep}" * (run.ep > 1) + f" x ETP{run.etp}" * (run.ep > 1 and run.etp > 1)
    return f"{run.ranks} GPUs = {product}{experts}" if product else "1 GPU"


def layers_by_rank(run: MegatronConfig) -> str:
    """Those that are alike as a product, as in `7 x 12 + 10`."""
    counts = stages.layer_counts(run)
    alike = itertools.groupby(sum(counts[rank :: run.pp]) for rank in range(run.pp))
    runs = ((len([*ranks]), layers) for layers, ranks in alike)
    return " + ".join(f"{times} x " * (times > 1) + str(layers) for times, layers in runs)


def recompute(run: MegatronConfig) -> str:
    return "full" if run.recompute == "full" else " ".join(run.recomputed) or "none"


def features(run: MegatronConfig) -> str:
    """Those that set one layout apart from another."""
    kind = run.moe_token_dispatcher_type
    names = [run.moe_flex_dispatcher_backend if kind == "flex" else kind] * run.has_moe_layers
    names += ["overlap"] * run.overlap_moe_expert_parallel_comm
    narrow = "fp4" if run.fp4_format else "fp8" if run.fp8_format else ""
    return " ".join([*names, *[narrow] * bool(narrow)]) or (
        "fp16" if run.fp16 else "bf16" if run.bf16 else "fp32"
    )


def layout_cells(estimate: Estimate) -> list[str]:
    run, days = estimate.run, estimate.days
    sizes = (run.tp, run.cp, run.pp, run.vpp, run.ep, run.etp, run.dp, run.micro_batch)
    pace = (
        f"{seconds(estimate.step_s)} s",
        wording.number(estimate.tokens_per_s),
        f"{estimate.mfu:.0%}",
    )
    figures = (
        *pace,
        "-" if days is None else seconds(days) if days >= 1 else wording.duration(days * 86400),
        gib(estimate.peak),
    )
    return [*map(str, sizes), *figures, features(run), recompute(run)]


def layout_table(outcome: Outcome) -> list[list[str]]:
    """With its headings, and the numbers of GPUs if they are not all those asked for."""
    rows = [[*LAYOUT_HEADINGS], *(layout_cells(each.estimate) for each in outcome.best)]
    counts = [each.estimate.run.ranks for each in outcome.best]
    if {*counts} == {outcome.gpus}:
        return rows
    return [[str(count), *row] for count, row in zip(["GPUs", *counts], rows, strict=True)]


def no_fit(outcome: Outcome) -> str:
    pins = ", with what is pinned" * outcome.is_pinned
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
        cause = (
            f"No layout divides this model and its global batch among {outcome.gpus} GPUs{pins}."
        )
    if outcome.enough_gpus:
        return f"{cause} {outcome.enough_gpus} GPUs would do."
    return f"{cause} More GPUs would not do, with this global batch{pins}."
