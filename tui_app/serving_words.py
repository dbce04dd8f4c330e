"""A serving estimate in words, for the command line and the Simulator alike."""

from engines.serving import memory
from engines.serving.estimate import Estimate
from engines.serving.memory import GIB
from engines.serving.search import Layout, Limits, Outcome
from engines.serving.traffic import Latency, Traffic

LAYOUT_HEADINGS = ("Layout", "Users", "Tok/s/GPU", "Tok/s", "TTFT ms", "TPOT ms", "KV GiB")


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def fit(estimate: Estimate) -> str:
    found, sizes, gpu = estimate.memory, estimate.deployment, estimate.gpu
    where = f"{sizes.gpus} x {gpu.name} as {sizes.layout}"
    if found.fits:
        return f"Fits on {where}"
    if found.weights >= found.usable:
        return f"Does not fit on {where}: the weights alone are over {found.usable / GIB:.1f} GiB"
    longest = memory.longest_request(found, sizes)
    needs = f"max_model_len is {sizes.max_length:,}"
    return f"Does not fit on {where}: the cache holds {longest:,} tokens, and {needs}"


def sizes(estimate: Estimate) -> str:
    found = estimate.memory
    parts = {"weights": found.weights, "KV cache": found.cache, "other": found.overhead}
    return "GiB a GPU: " + ", ".join(f"{name} {size / GIB:.1f}" for name, size in parts.items())


def capacity(estimate: Estimate) -> str:
    found, deployment = estimate.memory, estimate.deployment
    each = f", in each of {deployment.dp} engines" * (deployment.dp > 1)
    requests = f"{figure(found.max_concurrency)} requests of {deployment.max_length:,}"
    return f"The cache holds {found.tokens:,} tokens: {requests}{each}"


def speed(estimate: Estimate, traffic: Traffic, found: Latency) -> list[str]:
    """The rates, the latencies, and then what explains them."""

    def time(name: str, seconds: float, within: tuple[float, float]) -> str:
        return (
            f"{name} {figure(seconds * 1000)} ms ({' to '.join(figure(s * 1000) for s in within)})"
        )

    rate, (first, each) = found.output_tokens_per_s, estimate.ranges(found)
    users = f"{traffic.concurrency:,} user{'s' * (traffic.concurrency != 1)}"
    lines = [
        f"{users} at {traffic.input_len}+{traffic.output_len}: {figure(rate)} tokens/s, "
        f"{figure(rate / estimate.deployment.gpus)} a GPU, {figure(1 / found.tpot_s)} a user",
        f"Mean {time('TTFT', found.ttft_s, first)}, {time('TPOT', found.tpot_s, each)}",
        estimate.bottleneck(traffic, found),
    ]
    ranges = "The ranges hold 9 in 10 published measurements."
    if ways := estimate.unmeasured(found):
        ranges = f"The ranges are widened: few published runs have {', '.join(ways)}."
    return [*lines, ranges]


def layout_cells(layout: Layout) -> tuple[str, ...]:
    found, estimate = layout.latency, layout.estimate
    rates = layout.traffic.concurrency, layout.tokens_per_gpu, found.output_tokens_per_s
    others = found.ttft_s * 1000, found.tpot_s * 1000, estimate.memory.cache / GIB
    return estimate.deployment.layout, *map(figure, (*rates, *others))


def limits(given: Limits) -> str:
    named = zip(("TTFT", "TPOT"), given, strict=True)
    return " and ".join(f"a mean {name} of {ms:g} ms" for name, ms in named if ms)


def remarks(outcome: Outcome, gpus: int, given: Limits) -> list[str]:
    """Why there is no layout, and whether separate servers would do better."""
    lines = []
    if not outcome.quickest:
        more = (
            f"{outcome.enough} GPUs, on which it starts, or" if outcome.enough else "larger GPUs,"
        )
        lines.append(
            f"No layout of {gpus} GPUs divides the model and has room for it. Try {more} "
            "a shorter max_model_len or an FP8 cache."
        )
    elif not outcome.best:
        name, _, _, _, first, each, _ = layout_cells(outcome.quickest)
        alone = f"TTFT {first} ms and TPOT {each} ms"
        lines.append(f"No layout meets {limits(given)}. For one user, {name} has {alone}.")
    if smaller := outcome.smaller:
        sizes = smaller.estimate.deployment
        lines.append(
            f"{gpus // sizes.gpus} separate servers as {sizes.layout} would give "
            f"{figure(smaller.tokens_per_gpu)} tokens/s a GPU. "
            f"To see such layouts, search with a GPU count of {sizes.gpus}."
        )
    return lines
