"""What the tests of prefetching share."""

import importlib.util
import json
from pathlib import Path

import pytest

needs_extension = pytest.mark.skipif(
    not importlib.util.find_spec("moetui_prefetch"), reason="needs the prefetch extension"
)

TINY = ["generate.layers=3", "generate.experts=8", "generate.hidden=64", "generate.ffn=64"]
TINY += ["prefetch.cache=6", "prefetch.steps=5"]
MIB = 1 << 20


def sets(*more):
    return [word for each in (*TINY, *more) for word in ("--set", each)]


def write_lines(name, lines):
    path = Path(name).absolute()
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def hprof(spread, steps=5, layers=8, gen_of=lambda step, layer: step):
    """Steps of 0.1 s, whose callbacks take up the last `spread` of each."""
    return [
        [gen_of(step, layer), layer, 500 + (step + 1 - spread * (1 - layer / (layers - 1))) / 10]
        for step in range(steps)
        for layer in range(layers)
    ]


# A step on demand and one with prefetching, of two layers.
TRACE = [
    {"prefetch_trace": 1, "note": "made for a test"},
    ["step", 0, "demand", 10.0, 11.0],
    ["cached", 0, 0, 1, 10.1, 10.1, 0],
    ["unpredicted", 0, 0, 2, 10.1, 10.1, 0],
    ["demand", 0, 0, 2, 10.1, 10.3, 4 * MIB],
    ["compute", 0, 0, -1, 10.0, 10.1, 0],
    ["stall", 0, 0, -1, 10.1, 10.3, 0],
    ["unpredicted", 0, 1, 3, 10.5, 10.5, 0],
    ["unpredicted", 0, 1, 4, 10.5, 10.5, 0],
    ["demand", 0, 1, 3, 10.5, 10.7, 4 * MIB],
    ["demand", 0, 1, 4, 10.6, 10.8, 4 * MIB],
    ["stall", 0, 1, -1, 10.5, 10.8, 0],
    ["step", 1, "prefetch", 11.0, 11.5],
    ["queued", 1, 0, -1, 11.0, 11.0, 0],
    ["fired", 1, 0, -1, 11.0, 11.0, 0],
    ["read", 1, 0, 2, 11.0, 11.1, 4 * MIB],
    ["read", 1, 0, 6, 11.05, 11.15, 2 * MIB],
    ["staged", 1, 0, 2, 11.2, 11.2, 0],
    ["recalled", 1, 0, 2, 11.2, 11.2, 0],
    ["cached", 1, 0, 1, 11.2, 11.2, 0],
    ["wasted", 1, 0, 6, 11.05, 11.15, 2 * MIB],
    ["compute", 1, 0, -1, 11.0, 11.35, 0],
    ["fired", 1, 1, -1, 11.35, 11.35, 0],
    ["late", 1, 1, 3, 11.4, 11.4, 0],
    ["recalled", 1, 1, 3, 11.4, 11.4, 0],
    ["evicted", 1, 1, 4, 11.4, 11.4, 0],
    ["recalled", 1, 1, 4, 11.4, 11.4, 0],
    ["read", 1, 1, 3, 11.35, 11.45, 4 * MIB],
    ["stall", 1, 1, -1, 11.4, 11.45, 0],
]
