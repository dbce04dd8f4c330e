"""The simulator's accuracy on published runs, and its speed beside SimuMax."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from statistics import median

from benchmarks import simulator_fit
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.simulator import calibration
from engines.simulator.estimate import estimate
from engines.simulator.scenario import Scenario
from engines.simulator.tuning import Tuning

_REPEATS = 41
_FASTER = 100
# The row that SimuMax's own four-layer DeepSeek-V2 example describes.
_SHARED_ROW = "simumax-dsv2l4-b200-ep4pp2-mb4"
_SIMUMAX = """
import contextlib, io, statistics, sys, time
from simumax import utils
from simumax.core import config, perf_llm

def seconds():
    model = config.ModelConfig.init_from_config_file(utils.get_simu_model_config("deepseekv2"))
    model.layer_num = int(sys.argv[1])
    layout = utils.get_simu_strategy_config("ep4_pp2_dp4_mbs1")
    layout = config.StrategyConfig.init_from_config_file(layout)
    system = utils.get_simu_system_config("b200_bf16_ceperm")
    system = config.SystemConfig.init_from_config_file(system)
    started = time.perf_counter()
    simulator = perf_llm.PerfLLM()
    simulator.configure(strategy_config=layout, model_config=model, system_config=system)
    simulator.run_estimate()
    simulator.analysis_mem(), simulator.analysis_cost()
    return time.perf_counter() - started

with contextlib.redirect_stdout(io.StringIO()):
    times = [seconds() for _ in range(7)]
print(statistics.median(times))
"""


@cache
def _fitted_without(family: str) -> dict[str, Tuning]:
    return simulator_fit.fit([row for row in simulator_fit.published() if row.family != family])


def _percent(ratio: float) -> float:
    return 100 * abs(ratio - 1)


def _nine_in_ten(errors: list[float]) -> float:
    return sorted(errors)[math.ceil(0.9 * len(errors)) - 1]


def simulator_accuracy() -> Iterator[Result]:
    """Every row is predicted with constants that were fitted without its model family."""
    rows = simulator_fit.published()
    unseen = {row.name: row.scenario(_fitted_without(row.family)) for row in rows}
    memory = {r.name: _percent(r.memory_ratio(unseen[r.name])) for r in rows if r.peak_gib}
    times = {r.name: _percent(r.time_ratio(unseen[r.name])) for r in rows if r.step_s}
    calibrated: dict[str, list[float]] = {}
    by_model: dict[bool, list[float]] = {True: [], False: []}
    for row, other in itertools.permutations([row for row in rows if row.step_s], 2):
        if (row.source, row.gpu) == (other.source, other.gpu):
            known = calibration.Measurement(other.run, unseen[row.name], other.step_s or 0)
            fitted = calibration.fit([known])
            scenario = replace(unseen[row.name], scales=fitted.for_run(row.run))
            calibrated.setdefault(row.name, []).append(_percent(row.time_ratio(scenario)))
            by_model[fitted.knows(row.run)].append(calibrated[row.name][-1])

    def summary(errors: list[float]) -> str:
        return f"{median(errors):5.1f}% of {len(errors):<3}" if errors else " " * 13

    print(f"{'Median error, family left out':<46}{'memory':<14}{'time':<14}calibrated (pairs)")
    for family in dict.fromkeys(row.family for row in rows):
        names = [row.name for row in rows if row.family == family]
        cells = ([errors[n] for n in names if n in errors] for errors in (memory, times))
        pairs = [error for name in names for error in calibrated.get(name, [])]
        print(f"  {family:<42}", *map(summary, (*cells, pairs)))
    peaks, steps = [*memory.values()], [*times.values()]
    pairs = [*itertools.chain(*calibrated.values())]
    yield Result(f"peak memory, median of {len(peaks)}", median(peaks), "%", limit=4)
    yield Result("peak memory, nine in ten", _nine_in_ten(peaks), "%", limit=12)
    yield Result(f"step time, median of {len(steps)}", median(steps), "%", limit=15)
    yield Result("step time, nine in ten", _nine_in_ten(steps), "%", limit=25)  # the stated range
    yield Result(f"calibrated, median of {len(pairs)} pairs", median(pairs), "%", limit=8)
    for is_same, errors in by_model.items():
        which = "the same model" if is_same else "another model"
        print(f"  on {which}: {summary(errors)} nine in ten within {_nine_in_ten(errors):.0f}%")


def _seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(repeats))


def simulator_speed() -> Iterator[Result]:
    """Set SIMUMAX to a checkout of SimuMax 1.2, which is on no package index, to compare."""

    def milliseconds(run: MegatronConfig, scenario: Scenario) -> float:
        # A fresh copy each time, so that nothing that follows from the flags is remembered.
        return 1000 * _seconds(lambda: estimate(run.changed({}), scenario), _REPEATS)

    each = {r.name: milliseconds(r.run, r.scenario(None)) for r in simulator_fit.published()}
    yield Result("an estimate, median launch", median(each.values()), "ms", limit=1)
    yield Result("an estimate, slowest launch", max(each.values()), "ms", limit=1)
    if checkout := os.environ.get("SIMUMAX"):
        env = os.environ | {"PYTHONPATH": checkout}
        row = next(row for row in simulator_fit.published() if row.name == _SHARED_ROW)
        for layers in (60, 4):  # the whole model, and as it was measured
            theirs = [sys.executable, "-Wignore", "-c", _SIMUMAX, str(layers)]
            with tempfile.TemporaryDirectory() as scratch:
                baseline = 1000 * float(subprocess.check_output(theirs, cwd=scratch, env=env))
            sizes = {"num-layers": str(layers), "moe-layer-freq": f"[0]+[1]*{layers - 1}"}
            run = row.run.changed({key_of(flag): size for flag, size in sizes.items()})
            ours = milliseconds(run, row.scenario(None))
            yield Result(f"beside SimuMax, {layers} layers", ours, "ms", 1 / _FASTER, baseline)
    else:
        print("an estimate beside SimuMax        not measured: SIMUMAX is not set")

    command = [str(MOETUI), "search", "deepseek-v3", "--gpu", "H100-SXM", "--gpus", "2048"]
    search_s = _seconds(lambda: subprocess.run(command, capture_output=True, check=True), 3)
    yield Result("DeepSeek-V3 search, from cold", search_s, "s", limit=3)
