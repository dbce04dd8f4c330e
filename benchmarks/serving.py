"""The serving estimate's accuracy on published runs, and its speed beside aiconfigurator."""

import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks import serving_fit
from benchmarks.result import Result
from engines.serving import search
from engines.serving.rules import Launch
from engines.serving.subject import Subject
from engines.serving.traffic import Traffic
from engines.serving.tuning import UNSCALED
from engines.simulator.hardware import GPUS
from engines.vllm import arguments, release

_TARGETS = {"weights_gib": 2, "kv_gib": 5, "tpot_ms": 15, "ttft_ms": 30}
_MODEL = "openai/gpt-oss-120b"
_AICONFIGURATOR = """
import contextlib, io, logging, sys, time
from aiconfigurator.cli.api import cli_default, cli_estimate

def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started

logging.disable(logging.WARNING)
model, sizes = sys.argv[1], {"isl": 2000, "osl": 500}
with contextlib.redirect_stdout(io.StringIO()):
    # The first loads its tables.
    estimates = [
        seconds(lambda: cli_estimate(
            model, "h200_sxm", backend_name="vllm", batch_size=users, tp_size=4, moe_ep_size=1,
            moe_tp_size=4, **sizes))
        for users in (30, 31, 32, 33)
    ]
    search = seconds(lambda: cli_default(model, 64, "h200_sxm", backend="vllm", **sizes))
print(min(estimates), search)
"""


def serving_accuracy() -> Iterator[Result]:
    ratios = serving_fit.left_out(serving_fit.rows()).values()
    for name, limit in _TARGETS.items():
        errors = [abs(each[name] - 1) for each in ratios if name in each]
        yield Result(f"{name}, family left out", 100 * statistics.median(errors), "%", limit)


def serving_speed() -> Iterator[Result]:
    served, traffic = serving_fit.served(_MODEL), Traffic(2000, 500, 32)
    given = arguments.parse(("-tp", "4"), release.newest(), "serve")
    launch = Launch(given, Subject(64, 8, 131072, served, "", True, float), GPUS["H200-SXM"])
    estimate = launch.estimate
    assert estimate
    open_ended, limits = traffic._replace(concurrency=0), search.Limits(2000, 30)
    one_ms = 1000 * _seconds(lambda: replace(estimate).latency(traffic), 201)
    search_s = _seconds(lambda: search.search(launch, 64, open_ended, limits, UNSCALED), 5)
    yield Result("a serving estimate", one_ms, "ms", 1)
    yield Result("a serving search, 64 GPUs", search_s, "s", 1)
    if not (python := os.environ.get("AICONFIGURATOR")):
        print("beside aiconfigurator             not measured: AICONFIGURATOR is not set")
        return
    with tempfile.TemporaryDirectory() as scratch:
        offline = os.environ | {"HF_HUB_OFFLINE": "1"}
        command = [python, "-Wignore", "-c", _AICONFIGURATOR, _MODEL]
        printed = subprocess.check_output(command, cwd=scratch, env=offline)
    their_one_s, their_search_s = map(float, printed.split()[-2:])
    yield Result("estimate beside aiconfigurator", one_ms, "ms", math.inf, 1000 * their_one_s)
    yield Result("search beside aiconfigurator", search_s, "s", math.inf, their_search_s)


def _seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return statistics.median(times)
