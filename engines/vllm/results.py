"""Benchmark results, and which point each of them is of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any, Literal

from engines.logs.formats.sweep_marks import LoggedStep, StepState
from engines.vllm import log_lines
from engines.vllm.log_lines import Asked, Rates
from engines.vllm.models import Point
from engines.vllm.serve_results import ServeFigures

RATES = ("requests_per_s", "total_tokens_per_s", "output_tokens_per_s")
PLACE = ("model", "tp", "batch", "prompt", "completion")
_NOT_REPORTED = "the script printed no result with these lengths: is sweep.lengths right?"


@dataclass
class Measurement:
    """One `Throughput:` line, and what the lines around it tell."""

    offset: int
    rates: Rates
    step: int | None = None  # where the sweep's step starts that printed it
    asked: Asked = field(default_factory=Asked)
    requests: int | None = None
    tokens: dict[str, int] = field(default_factory=dict)  # of all prompts, and all output
    served: ServeFigures | None = None  # if `vllm bench serve` printed it


@dataclass(frozen=True)
class Result:
    model: str | None = None
    tp: int | None = None
    batch: int | None = None
    prompt: int | None = None
    completion: int | None = None
    requests_per_s: float | None = None
    total_tokens_per_s: float | None = None  # of prompts and completions
    output_tokens_per_s: float | None = None
    state: StepState | Literal["missing", "waiting"] = "succeeded"
    cause: str = ""
    log: str = ""  # only in a folder, which has several
    offset: int | None = None  # of the line to show for it
    served: ServeFigures | None = None  # of a load test, whose `batch` is its concurrency

    @property
    def place(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in PLACE)

    def latency(self, statistic: str, name: str) -> float | None:
        """In milliseconds, as for p99 and ttft."""
        return self.served.latencies.get(f"{statistic}_{name}_ms") if self.served else None

    def rate(self, name: str) -> float | None:
        rate: float | None = getattr(self, name)
        return rate


def tables(results: Sequence[Result]) -> dict[str, list[dict[str, Any]]]:
    """For `moetui report`."""

    def rows(names: Sequence[str], *states: str) -> list[dict[str, Any]]:
        chosen = (
            r for r in results if r.state in states and not (r.served and "cause" not in names)
        )
        return [{name: getattr(result, name) for name in names} for result in chosen]

    found = {
        "throughput": rows((*PLACE, *RATES), "succeeded"),
        "load": [_load_row(r, r.served) for r in results if r.served and r.state == "succeeded"],
        "failed_points": rows((*PLACE, "cause"), "failed", "missing"),
    }
    is_a_sweep = any(not result.served for result in results)
    return {n: table for n, table in found.items() if table or (is_a_sweep and n == "throughput")}


def _load_row(result: Result, served: ServeFigures) -> dict[str, Any]:
    row = {"concurrency" if name == "batch" else name: getattr(result, name) for name in PLACE}
    row |= {name: served.count(name) for name in ("requests", "failed_requests")}
    row |= {"request_rate": served.counts.get("request_rate")}
    return row | {name: result.rate(name) for name in RATES} | served.latencies


def main_rate(results: Iterable[Result]) -> str:
    """Old versions print no output rate."""
    return RATES[2] if any(result.output_tokens_per_s for result in results) else RATES[1]


def best(results: Iterable[Result], rate: str) -> dict[tuple[Any, ...], Result]:
    """For each model and TP size."""
    measured = sorted((r for r in results if r.rate(rate)), key=lambda r: r.rate(rate) or 0)
    return {result.place[:2]: result for result in measured}


def gather(steps: Iterable[LoggedStep], measurements: Sequence[Measurement]) -> list[Result]:
    by_step: dict[int | None, list[Measurement]] = {}
    for measurement in measurements:
        by_step.setdefault(measurement.step, []).append(measurement)
    results: list[Result] = []
    for asked, together in groupby(by_step.get(None, []), key=lambda each: each.asked):
        results += _matched(asked, list(together), asked.points)
    for step in steps:
        if labelled := log_lines.of_label(step.label):
            results += _of_step(step, labelled, by_step.get(step.start, []))
    return results


def _of_step(step: LoggedStep, asked: Asked, measurements: list[Measurement]) -> Iterator[Result]:
    left = asked.points
    if asked.as_lists:
        yield from _matched(asked, measurements, left)
    elif step.state == "succeeded" and measurements and left:
        yield _result(asked, measurements[-1], left.pop())
    offset = step.start if step.end is None else step.end
    for point in left:
        result = Result(asked.model, asked.tp, *point, offset=offset)
        result = replace(result, served=ServeFigures()) if asked.is_load else result
        if step.state == "succeeded":
            cause = _NOT_REPORTED if asked.as_lists else "it printed no Throughput line"
            yield replace(result, state="missing", cause=cause)
        else:
            yield replace(result, state=step.state, cause=step.cause)


def _matched(asked: Asked, measurements: list[Measurement], left: list[Point]) -> list[Result]:
    """Takes the points that it finds out of `left`.

    A script that takes lists may go through them in any order. But a line's rates tell its lengths,
    and the batches of one pair of lengths come as they were listed.
    """
    results = []
    for measurement in measurements:
        fits = cache(measurement.rates.fit)
        fitting = [point for point in left if fits(point.prompt, point.completion)]
        counted = (point for point in fitting if point.batch == measurement.requests)
        point = next(counted, fitting[0] if fitting else None)
        if point and asked.as_lists:
            left.remove(point)
        results.append(_result(asked, measurement, point))
    return results


def _result(asked: Asked, measurement: Measurement, point: Point | None) -> Result:
    rates, requests, served = measurement.rates, measurement.requests, measurement.served
    tokens = measurement.tokens
    if served:
        counts = {"prompt": served.count("input_tokens"), "output": served.count("output_tokens")}
        tokens = {part: count for part, count in counts.items() if count}
    prompt, completion = (
        round(tokens[part] / requests) if requests and part in tokens else None
        for part in ("prompt", "output")
    )
    sizes: tuple[int | None, int | None, int | None] = point or (requests, prompt, completion)
    if served and not asked.is_load:  # a log's --num-prompts is no concurrency
        sizes = served.count("concurrency"), prompt, completion
    speeds = rates.requests, rates.total, rates.output
    return Result(asked.model, asked.tp, *sizes, *speeds, offset=measurement.offset, served=served)
