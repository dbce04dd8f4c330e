"""The simulator's accuracy on published runs, and its speed beside SimuMax."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import mean, median

from benchmarks import simulator_fit
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.simulator import calibration
from engines.simulator.estimate import estimate
from engines.simulator.scenario import Scenario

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


def _percent(ratio: float) -> float:
    return 100 * abs(ratio - 1)


def simulator_accuracy() -> Iterator[Result]:
    """Of the runs that were set aside, to which no constant is fitted."""
    rows = simulator_fit.published()
    aside = [row for row in rows if row.is_held_out]
    peaks = [_percent(row.memory_ratio(row.scenario(None))) for row in aside if row.peak_gib]
    steps = [_percent(row.time_ratio(row.scenario(None))) for row in aside if row.step_s]
    outside = [not row.is_within_range(row.scenario(None)) for row in aside if row.step_s]
    yield Result(f"peak memory, median of {len(peaks)} set aside", median(peaks), "%", limit=5)
    yield Result("peak memory, worst", max(peaks), "%", limit=20)
    yield Result(f"step time, median of {len(steps)} set aside", median(steps), "%", limit=10)
    yield Result("step time, outside its range", 100 * mean(outside), "%", limit=10)

    yield from _on_a_new_cluster([row for row in rows if row.step_s and not row.is_held_out])


def _on_a_new_cluster(rows: list[simulator_fit.Row]) -> Iterator[Result]:
    """A user's cluster had no say in the constants. So each source gets those of the others."""
    sources = {row.source for row in rows}
    tunings = {s: simulator_fit.fit([row for row in rows if row.source != s]) for s in sources}
    plain = {row.name: row.scenario(tunings[row.source]) for row in rows}
    errors = {row.name: _percent(row.time_ratio(plain[row.name])) for row in rows}
    outside = [not row.is_within_range(plain[row.name]) for row in rows]
    yield Result(f"new source: step, median of {len(rows)}", median(errors.values()), "%", math.inf)
    yield Result("new source: outside its range", 100 * mean(outside), "%", math.inf)

    before, after = [], []
    for known in rows:
        measured = calibration.Measurement(known.run, plain[known.name], known.step_s or 0)
        fitted = calibration.fit([measured])
        for row in filter(known.is_another_layout, rows):
            calibrated = replace(plain[row.name], scales=fitted.for_run(row.run))
            before.append(errors[row.name])
            after.append(_percent(row.time_ratio(calibrated)))
    yield Result(f"calibrated, {len(after)} pairs", median(after), "%", 0.5, median(before))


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

    command = [str(MOETUI), "plan", "deepseek-v3", "--gpus", "2048", "--tokens", "14.8T"]
    search_s = _seconds(lambda: subprocess.run(command, capture_output=True, check=True), 3)
    yield Result("DeepSeek-V3 plan, from cold", search_s, "s", limit=3)
