"""The layouts of so many GPUs that meet latency limits, with the most tokens a GPU first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from engines.errors import UserError
from engines.serving import rules
from engines.serving.deployment import DCP, DP, EP, PP, TP
from engines.serving.estimate import Estimate
from engines.serving.rules import Launch
from engines.serving.traffic import Latency, Traffic
from engines.serving.tuning import UNSCALED, Scales
from engines.vllm.arguments import Change

MOST_GPUS = 1024
_MOST_STAGES = 16
_OF_A_LAYOUT = ("stages", "no-experts")  # beside the rules that name TP


class Limits(NamedTuple):
    ttft_ms: float | None = None
    tpot_ms: float | None = None

    def allow(self, ttft_ms: float, tpot_ms: float) -> bool:
        return ttft_ms <= (self.ttft_ms or math.inf) and tpot_ms <= (self.tpot_ms or math.inf)


class Layout(NamedTuple):
    change: Change
    estimate: Estimate
    traffic: Traffic  # the most users within the limits
    latency: Latency

    @property
    def tokens_per_gpu(self) -> float:
        return self.latency.output_tokens_per_s / self.estimate.deployment.gpus


@dataclass(frozen=True)
class Outcome:
    best: list[Layout]
    quickest: Layout | None  # for one user, of those that start, whatever the limits
    smaller: Layout | None  # on a part of the GPUs, if copies of that would serve more
    enough: int | None = None  # GPUs on which it would start, if it does not on these


def search(launch: Launch, gpus: int, traffic: Traffic, limits: Limits, scales: Scales) -> Outcome:
    """A concurrency of 0 in `traffic` stands for as many users as the limits allow."""
    if not 1 <= gpus <= MOST_GPUS:
        raise UserError(f"the number of GPUs must be from 1 to {MOST_GPUS:,}")

    def ranked(estimates: list[tuple[Change, Estimate]], load: Traffic) -> list[Layout]:
        found = (_loaded(*each, load, limits) for each in estimates)
        return sorted(filter(None, found), key=lambda layout: -layout.tokens_per_gpu)

    starting = [*_starting(launch, gpus, scales)]
    best, alone = ranked(starting, traffic), traffic._replace(concurrency=1)
    lone = (Layout(change, each, alone, each.latency(alone)) for change, each in starting)
    quickest = min(lone, key=lambda layout: layout.latency.tpot_s, default=None)
    parts = []
    for size in _divisors(gpus)[:-1]:
        share = traffic._replace(concurrency=math.ceil(traffic.concurrency * size / gpus))
        parts += ranked([*_starting(launch, size, scales)], share)[:1]
    smaller = max(parts, key=lambda layout: layout.tokens_per_gpu, default=None)
    is_better = smaller and (not best or smaller.tokens_per_gpu > 1.05 * best[0].tokens_per_gpu)
    larger = (2**power for power in range(gpus.bit_length(), 8) if not starting)
    enough = next((size for size in larger if any(_starting(launch, size, scales))), None)
    return Outcome(best, quickest, smaller if is_better else None, enough)


def _starting(launch: Launch, gpus: int, scales: Scales) -> Iterator[tuple[Change, Estimate]]:
    """Those that add no fault, nor any doubt, to what the launch has whatever its layout."""
    of_one_node = dict.fromkeys(["data-parallel-size-local", "nnodes", "node-rank", DCP])
    stale = {flag: None for flag in of_one_node if flag in launch.arguments.values}
    for tp in _divisors(gpus):
        for pp in (each for each in _divisors(gpus // tp) if each <= _MOST_STAGES):
            dp = gpus // tp // pp
            for has_ep in (False, True) if tp * dp > 1 else (False,):
                sizes = {flag: str(n) if n > 1 else None for flag, n in ((PP, pp), (DP, dp))}
                change: Change = {**stale, TP: str(tp), **sizes, EP: True if has_ep else None}
                changed = replace(launch, arguments=launch.arguments.changed(change))
                changed = replace(changed, is_offline=False)
                is_sound = not any(
                    TP in f.flags or f.rule in _OF_A_LAYOUT for f in rules.faults(changed)
                )
                if is_sound and (estimate := changed.estimate) and _has_experts_for_all(estimate):
                    yield (
                        change,
                        estimate if scales == UNSCALED else replace(estimate, scales=scales),
                    )


def _has_experts_for_all(estimate: Estimate) -> bool:
    sizes, experts = estimate.deployment, estimate.served.model.experts
    return not sizes.has_ep or all(each.count >= sizes.expert_ranks for each in experts[:1])


def _loaded(change: Change, estimate: Estimate, traffic: Traffic, limits: Limits) -> Layout | None:
    def at(users: int) -> Layout | None:
        found = estimate.latency(load := traffic._replace(concurrency=users))
        is_met = limits.allow(found.ttft_s * 1000, found.tpot_s * 1000)
        return Layout(change, estimate, load, found) if is_met else None

    if traffic.concurrency:
        return at(traffic.concurrency)
    low, high = 1, estimate.most_users(*traffic[:2])
    if best := at(high):
        return best
    best = at(low)
    while best and high - low > max(1, low // 100):
        middle = max(low + 1, math.isqrt(low * high))
        if found := at(middle):
            low, best = middle, found
        else:
            high = middle
    return best


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]
