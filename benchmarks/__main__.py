"""Runs every benchmark, or those named, and exits with 1 if a target is missed."""

import os
import sys
import tempfile

from benchmarks import (
    busy_home,
    checker,
    curves,
    dashboard,
    dts,
    guard,
    log_view,
    prefetch,
    quantize,
    reading,
    routing,
    scripts,
    serving,
    simulator,
    streaming,
    vllm_sweep,
)

BENCHMARKS = (
    dashboard.first_frame,
    dashboard.key_response,
    scripts.script_verdict,
    dashboard.tiny_moe,
    dashboard.idle,
    checker.check_in_process,
    checker.check_from_cold,
    log_view.log_last_screen,
    log_view.log_root_cause,
    log_view.log_memory,
    log_view.log_find,
    log_view.log_follow,
    reading.root_cause,
    reading.whole_log,
    reading.many_ranks,
    reading.whole_log_memory,
    curves.plot_zoom,
    routing.counting_cost,
    dashboard.past_jobs,
    busy_home.busy_home,
    simulator.simulator_accuracy,
    simulator.simulator_speed,
    guard.guard_cost,
    guard.guard_delay,
    guard.guard_analysis,
    vllm_sweep.vllm_point,
    serving.serving_accuracy,
    serving.serving_speed,
    prefetch.staging_reads,
    prefetch.probe_cost,
    prefetch.prefetch_demo,
    prefetch.perfect_prediction,
    streaming.streaming_granite,
    streaming.streaming_granite_4bit,
    streaming.streaming_costs,
    streaming.streaming_choices,
    dts.dts_two_ranks,
    dts.dts_four_ranks,
    dts.dts_sync,
    dts.dts_overhead,
    dts.timeline_frame,
    quantize.quantize_granite,
    quantize.quantize_ranks,
    quantize.quantize_perplexity,
)


def main(names: list[str]) -> int:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
    missed = False
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(MOETUI_HOME=home, TERM="xterm-256color")
        for benchmark in BENCHMARKS:
            if not names or benchmark.__name__ in names:
                for result in benchmark():
                    print(result, flush=True)
                    missed |= not result.is_met
    return int(missed)


sys.exit(main(sys.argv[1:]))
