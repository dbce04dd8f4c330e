"""Inside a rank: a thread that sleeps until it is asked what the rank is doing.

The question comes down a pipe, and the answer goes to a file that has no name. `node.py` reaches
both through /proc, so there is no port, and nothing is left behind or written while nobody asks.
"""

from __future__ import annotations

import _thread
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_SAMPLE_S = 0.005
_RECENT, _PENDING, _HABIT, _FRAMES = 16, 8, 5, 40
_SAME_SIZE = ("all_reduce", "broadcast")  # on every rank
_IN_A_WAIT = r"\.(wait|wait_stream|recv|send|barrier)\(|\bdist(ributed)?\.\w+\("


def start() -> None:
    import signal

    if sys.platform != "linux":
        return
    # Older releases of torch record no collectives unless it is told to.
    is_set = {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"} & os.environ.keys()
    if not is_set:
        os.environ["TORCH_FR_BUFFER_SIZE"] = os.environ["TORCH_NCCL_TRACE_BUFFER_SIZE"] = "2000"
    questions, asking = os.pipe()
    answers, stacks = _nameless(f"moetui-answers-{asking}"), _nameless("moetui-stacks")
    # For when the GIL is held. Unlike SIGUSR1, this signal does nothing to a process without it.
    faulthandler.register(signal.SIGURG, stacks, all_threads=False, chain=True)
    own = [questions, asking, answers, stacks]

    def leave() -> None:  # a forked data loader is no rank
        faulthandler.unregister(signal.SIGURG)
        while own:
            os.close(own.pop())

    os.register_at_fork(after_in_child=leave)
    _thread.start_new_thread(_serve, (questions, answers, _thread.get_ident()))


def _nameless(name: str) -> int:
    folder = next(each for each in ("/dev/shm", "/tmp") if os.access(each, os.W_OK))
    path = f"{folder}/{name}.{os.urandom(6).hex()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    os.unlink(path)  # noqa: PTH108  # pathlib would slow every start
    return descriptor


def _serve(questions: int, answers: int, main: int) -> None:
    def say(text: bytes) -> None:
        if os.fstat(answers).st_ino != identity:
            raise OSError("the program has closed what it did not open")
        os.ftruncate(answers, 0)
        os.write(answers, text)

    try:
        identity = os.fstat(answers).st_ino
        while asked := os.read(questions, 4096):
            token, window_s = asked.splitlines()[-1].split()
            say(token)  # at once, so that a busy node is not taken for a held GIL
            import json

            say(json.dumps({"token": token.decode(), **_look(main, float(window_s))}).encode())
    except Exception:
        return


def _look(main: int, window_s: float) -> dict[str, Any]:
    counts = _counters()
    busy = [_busy_share(main, window_s / 2) for _ in range(2)]
    frames = sys._current_frames()
    own = _thread.get_ident()
    answer = {
        "busy": busy,
        "advanced": _counters()[0] - counts[0],
        "stack": _stack(frames.get(main)),
        "threads": [_stack(f)[:8] for ident, f in frames.items() if ident not in (main, own)][:16],
    }
    distributed = sys.modules.get("torch.distributed")
    if getattr(distributed, "is_initialized", bool)() and distributed:
        answer.update(rank=distributed.get_rank(), world=distributed.get_world_size())
        try:
            answer.update(_collectives(distributed))
        except Exception as error:  # another release of torch: its stack is still worth having
            answer["problem"] = f"cannot read its collectives: {error!r}"
    return answer


def _busy_share(main: int, seconds: float) -> float:
    """Of the time, in which it waited for no other rank. No other node's clock is needed."""
    import linecache
    import re

    began = last = time.monotonic()
    busy_s = 0.0
    while last == began or last - began < seconds:
        time.sleep(_SAMPLE_S)
        frame, (enqueued, completed) = sys._current_frames()[main], _counters()
        path, now = frame.f_code.co_filename, time.monotonic()
        is_waiting = enqueued > completed or "/torch/distributed/" in path
        if not (is_waiting or re.search(_IN_A_WAIT, linecache.getline(path, frame.f_lineno))):
            busy_s += now - last
        last = now
    return round(busy_s / (last - began), 3)


def _dumps(*, with_entries: bool) -> list[dict[str, Any]]:
    """Of torch's Flight Recorder, which NCCL has one of its own of. These functions are private."""
    import json

    native = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    dumps = (
        getattr(native, name, None) for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json")
    )
    try:
        return [json.loads(dump(with_entries, False)) for dump in dumps if dump]
    except (TypeError, ValueError, RuntimeError):
        return []


def _counters() -> tuple[int, int]:
    """How many collectives it has enqueued, and completed."""
    groups = [g for dump in _dumps(with_entries=False) for g in dump.get("pg_status", {}).values()]
    enqueued, completed = (
        sum(max(0, int(group.get(f"last_{what}_collective", 0))) for group in groups)
        for what in ("enqueued", "completed")
    )
    return enqueued, completed


def _stack(frame: FrameType | None) -> list[list[Any]]:
    """The innermost frame first."""
    import linecache

    frames: list[list[Any]] = []
    while frame and len(frames) < _FRAMES:
        path, number = frame.f_code.co_filename, frame.f_lineno or 0
        frames.append(
            [path, number, frame.f_code.co_name, linecache.getline(path, number).strip()[:200]]
        )
        frame = frame.f_back
    return frames


def _collectives(distributed: Any) -> dict[str, Any]:
    entries = [entry for dump in _dumps(with_entries=True) for entry in dump.get("entries", ())]
    entries.sort(key=lambda entry: entry["time_created_ns"])
    world = distributed.distributed_c10d._world
    names = dict(world.pg_names)  # of the groups that it is in
    members = {name: world.pg_group_ranks[group] for group, name in names.items()}
    groups: dict[str, dict[str, Any]] = {}
    for entry in entries:
        name, purpose = entry["process_group"]
        if name in members and not entry["is_p2p"]:
            group = groups.get(name) or {
                "ranks": _compact(sorted(members[name])),
                "purpose": purpose,
            }
            groups[name] = {**group, "last": entry["collective_seq_id"]}
    calls = [_call(entry) for entry in entries]
    waits = [at for at, e in enumerate(entries) if not e["retired"] and e["state"] != "completed"]
    times = [entry["time_created_ns"] / 1e9 for entry in entries]
    gaps = sorted(later - earlier for earlier, later in zip(times[-200:], times[-200:][1:]))  # noqa: B905
    return {
        "groups": groups,
        "recent": calls[-_RECENT:],
        "pending": [calls[at] for at in waits[:_PENDING]],
        "waited_s": time.time() - times[waits[0] if waits else -1] if times else None,
        "usual_gap_s": gaps[-2] if gaps[1:] else 0,  # the longest may be of its start-up
        "is_habitual": _is_habitual(calls, [*waits[:1], len(calls) - 1]),
    }


def _call(entry: dict[str, Any]) -> list[Any]:
    """Its group, its number there (None for a send), its name, and a size that all must share."""
    name = entry["profiling_name"].partition(":")[2]
    size = str(entry["input_sizes"]) if name in _SAME_SIZE else ""
    number = None if entry["is_p2p"] else entry["collective_seq_id"]
    return [entry["process_group"][0], number, name, size]


def _is_habitual(calls: list[list[Any]], ends: list[int]) -> bool:
    """Whether it has made the calls that lead up to each of these in the same order before."""
    names = [(group, name, size) for group, _, name, size in calls]
    return all(
        any(
            names[at - _HABIT : at] == names[end + 1 - _HABIT : end + 1]
            for at in range(_HABIT, end + 1)
        )
        for end in ends
    )


def _compact(ranks: list[int]) -> list[list[int]]:
    """As ranges, so that a group of all ranks does not cost each rank a list of them."""
    step = ranks[1] - ranks[0] if ranks[1:] else 1
    if ranks == [*range(ranks[0], ranks[-1] + 1, step)]:
        return [[ranks[0], ranks[-1] + 1, step]]
    return [[rank, rank + 1, 1] for rank in ranks]
