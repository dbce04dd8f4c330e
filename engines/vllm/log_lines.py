"""The lines that vLLM's benchmarks and server print, from 0.5 on."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from engines.vllm.models import Model, Point

KEYWORDS = (
    b"Throughput: ",
    b"throughput (",  # `vllm bench serve`
    b"Successful requests:",
    b"Total num ",
    b"Avg prompt throughput",
    b"Processed prompts",
    b"Namespace(",
    b"non-default args",
    b"Starting vLLM",
    b"Uvicorn running on",
    b"Application startup complete",
)
_N = r"(\d{1,15}(?:\.\d{1,20})?)"
THROUGHPUT = re.compile(
    rf"Throughput: +{_N} requests/s, +{_N} (?:total )?tokens/s(?:, +{_N} output tokens/s)?"
)
TOTAL = re.compile(r"Total num (prompt|output) tokens: +(\d{1,15})")
REQUESTS = re.compile(r"(?:Processed prompts:[^/]{0,200}/|Successful requests: +)(\d{1,9})")
SERVED_RATE = re.compile(rf"(Request|Output token|Total [Tt]oken) throughput \(\w+/s\): +{_N}")
ADDRESS = re.compile(r"(?:Starting vLLM [\w ]{1,30}|Uvicorn running) on (https?://\S{1,300})")
READY = re.compile(r"Application startup complete|Uvicorn running on")
_LOAD = re.compile(
    rf"(?:Engine (\d{{1,9}}): )?Avg prompt throughput: {_N} tokens/s, "
    rf"Avg generation throughput: {_N} tokens/s, Running: {_N} reqs, "
    rf".{{0,40}}?(?:Waiting|Pending): {_N} reqs, .{{0,120}}?KV cache usage: {_N}%"
)
_STAMP = re.compile(r"INFO (\d\d-\d\d \d\d:\d\d:\d\d)")
_COUNTS = r"(\d{1,9}(?:, ?\d{1,9}){0,99})"
_LABEL = re.compile(
    rf"(.*) tp=(\d{{1,9}}) (?:batch|users)={_COUNTS} prompt={_COUNTS} completion={_COUNTS}"
    r"(?: (\w+))?"
)
_ROUNDING = 0.005  # of a printed rate
_SLACK = 0.02  # a tokenizer may add or merge tokens


@dataclass(frozen=True)
class Asked:
    """What a run of a benchmark was told to measure."""

    model: str | None = None
    tp: int | None = None
    batches: tuple[int, ...] = ()
    prompts: tuple[int, ...] = ()
    completions: tuple[int, ...] = ()
    paired: bool = False
    as_lists: bool = False
    is_load: bool = False  # its batches are users, each with one request at a time

    @property
    def points(self) -> list[Point]:
        if len(self.batches) * len(self.prompts) * len(self.completions) > 20_000:
            return []
        model = Model("", "", 1, self.batches, self.prompts, self.completions)
        return model.points(paired=self.paired)


@dataclass
class Rates:
    requests: float
    total: float | None = None
    output: float | None = None

    def fit(self, prompt: int, completion: int) -> bool:
        """Whether requests of these lengths would give these rates."""
        lengths = ((self.total, prompt + completion), (self.output, completion))
        lowest, highest = [self.requests - _ROUNDING], [self.requests + _ROUNDING]
        for rate, length in lengths:
            if rate is not None:
                slack = length * _SLACK + 1
                lowest.append((rate - _ROUNDING) / (length + slack))
                highest.append((rate + _ROUNDING) / max(length - slack, 0.5))
        return max(lowest) <= min(highest)


class Load(NamedTuple):
    """What an engine says of itself every ten seconds."""

    prompt_tokens_per_s: float
    output_tokens_per_s: float
    running: float
    waiting: float
    kv_cache_percent: float


def load(line: str) -> tuple[int, Load] | None:
    """With the engine's number."""
    match = _LOAD.search(line)
    return (int(match[1] or 0), Load(*map(float, match.groups()[1:]))) if match else None


def clock_of(line: str) -> str | None:
    """As in 12-25 13:52:29."""
    return next(reversed(_STAMP.findall(line)), None)


def seconds_of(line: str) -> float | None:
    """Into the year, which the log does not name. A leap year has every date."""
    try:
        moment = datetime.strptime(f"2000-{clock_of(line)}", "%Y-%m-%d %H:%M:%S")
    except ValueError:
        return None
    return (moment - datetime(2000, 1, 1)).total_seconds()


def of_label(label: str) -> Asked | None:
    if not (match := _LABEL.fullmatch(label)):
        return None
    batches, prompts, completions = map(_counts, match.group(3, 4, 5))
    way, is_load = match[6], label[: match.start(3)].endswith("users=")
    sizes = int(match[2]), batches, prompts, completions
    return Asked(match[1], *sizes, way == "paired", bool(way), is_load)


def of_arguments(line: str) -> Asked | None:
    """From the arguments that the older script prints, or those that an engine logs."""
    if "Namespace(" not in line and "non-default args" not in line:
        return None

    def counts(name: str) -> tuple[int, ...]:
        match = re.search(rf"\b{name}(?:=|': )\[?{_COUNTS}", line)
        return _counts(match[1]) if match else ()

    if not (path := re.search(r"\bmodel(?:=|': )'([^']{1,4096})'", line)):
        return None
    name = path[1].rstrip("/").rpartition("/")[2]
    tp = (*counts("tensor_parallel_size"), 1)[0]
    lists = counts("num_prompts"), counts("input_len"), counts("output_len")
    return Asked(name, tp, *lists, as_lists=max(map(len, lists)) > 1)


def _counts(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))
