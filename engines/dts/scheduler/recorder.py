"""Writes this rank's event file, from which the dashboard draws a run while it lasts."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engines.dts.scheduler import log
from engines.dts.scheduler.tasks import Task

FORMAT = 1
_FLUSH_EVERY_S = 0.2

Event = dict[str, Any]


class Recorder:
    """Times are seconds since the ranks met, so the clocks of the nodes need not agree."""

    def __init__(self, folder: Path | None, rank: int) -> None:
        self._path = folder and folder / f"rank-{rank}.jsonl"
        self._origin = time.perf_counter()
        self._unwritten: deque[Event] = deque()
        self._open: dict[str, Event] = {}
        self._executed: tuple[float, float | None] = 0.0, None  # before, and since when again

    def now(self) -> float:
        return time.perf_counter() - self._origin

    def executed_s(self) -> float:
        before_s, since = self._executed
        return before_s if since is None else before_s + self.now() - since

    def begin(self, kind: str, task: Task) -> float:
        start = self.now()
        if kind != "sync":
            self._executed = self._executed[0], start
        if self._path:
            event = {"event": kind, "task": task.index, "name": task.name, "start": round(start, 6)}
            self._open[kind] = event
        return start

    def end(self, kind: str, **facts: object) -> float:
        end = self.now()
        if kind != "sync":
            self._executed = self.executed_s(), None
        if event := self._open.pop(kind, None):
            self._unwritten.append({**event, "end": round(end, 6), **facts})
        return end

    @contextmanager
    def recording(self, **facts: object) -> Iterator[None]:
        if not self._path:
            yield
            return
        self._unwritten.append({"event": "run", "format": FORMAT, **facts})
        over = threading.Event()
        writer = threading.Thread(target=self._keep_up, args=[over], name="dts-events", daemon=True)
        writer.start()
        try:
            yield
        finally:
            over.set()
            writer.join()
            for kind in list(self._open):
                self.end(kind, unfinished=True)
            self._write({"event": "end", "time": round(self.now(), 6)})

    def _keep_up(self, over: threading.Event) -> None:
        while not over.wait(_FLUSH_EVERY_S):
            now = round(self.now(), 6)
            self._write({"event": "tick", "time": now, "open": list(self._open.values())})

    def _write(self, last: Event) -> None:
        events = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
        if not self._path:
            return
        text = "".join(f"{json.dumps(event, separators=(',', ':'))}\n" for event in [*events, last])
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:  # NFS shows other hosts a file once it is closed
                file.write(text)
        except OSError as error:
            log.warning(f"no more events are recorded: cannot write {self._path}: {error.strerror}")
            self._path = None
