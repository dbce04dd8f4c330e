"""The lines that a run leaves in the log. The summary has the fields of msmodelslim's."""

from collections.abc import Iterator, Sequence

PREFIX = "【DTS】 "
SUMMARY = "Summary: "
EXECUTORS = "Executors: "
EVENTS = "Events: "
BOUNDS = "Bounds: "
QUEUES = {"queue": "shared", "static": "static_rr"}  # by policy
_EXECUTORS_ON_A_LINE = 512

Timing = tuple[int, float, float]  # a task's executor, execution time and sync time


def line(timings: Sequence[Timing], *, rank: int, world_size: int, wall_s: float, mode: str) -> str:
    """`mode` is a policy, or says why the tasks were not shared."""
    mine = [timing for timing in timings if timing[0] == rank]
    (exec_s, sync_s), (my_exec_s, my_sync_s) = totals(timings), totals(mine)
    speedup = exec_s / wall_s if wall_s > 0 else 0.0
    ending = f"speedup={speedup:.4f} queue={QUEUES[mode]}" if mode in QUEUES else f"mode={mode}"
    return (
        f"{SUMMARY}tasks={len(timings)} world_size={world_size} rank={rank} my_tasks={len(mine)}"
        f" exec_s={exec_s:.4f} my_exec_s={my_exec_s:.4f}"
        f" sync_s={sync_s:.4f} my_sync_s={my_sync_s:.4f} t_run_wall_s={wall_s:.4f} {ending}"
    )


def executor_lines(timings: Sequence[Timing]) -> Iterator[str]:
    """They come before the summary. Each starts with the number of its first task."""
    for first in range(0, len(timings), _EXECUTORS_ON_A_LINE):
        ranks = (str(timing[0]) for timing in timings[first : first + _EXECUTORS_ON_A_LINE])
        yield f"{EXECUTORS}from={first} ranks={','.join(ranks)}"


def bounds_line(*, longest_s: float, chain_s: float, busiest_s: float, exposed_s: float) -> str:
    """The fields of `verdict.Bounds`."""
    return (
        f"{BOUNDS}longest_s={longest_s:.4f} chain_s={chain_s:.4f} busiest_s={busiest_s:.4f}"
        f" exposed_sync_s={exposed_s:.4f}"
    )


def comparison(timings: Sequence[Timing], *, rank: int, world_size: int) -> str | None:
    exec_s, sync_s = totals(timings)
    if not sync_s:
        return None
    return (
        f"DTS run time summary: rank={rank} world_size={world_size} total_exec_s={exec_s:.6f}"
        f" total_sync_s={sync_s:.6f} exec_over_sync={exec_s / sync_s:.6f}"
    )


def advice(timings: Sequence[Timing]) -> str | None:
    exec_s, sync_s = totals(timings)
    if not 0 < exec_s <= sync_s:
        return None
    return (
        f"DTS not suitable for parallel: exec_over_sync={exec_s / sync_s:.6f} (<=1)."
        " Syncing took longer than the tasks: make them larger, or pass disable_parallel=True."
    )


def totals(timings: Sequence[Timing]) -> tuple[float, float]:
    return sum(timing[1] for timing in timings), sum(timing[2] for timing in timings)
