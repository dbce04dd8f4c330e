"""Keeps the list of jobs fresh, for the header and for any pane that listens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from engines.jobs.job import Job
from engines.logs.metrics.alerts import Alert
from profiles.actions.attention import Watcher
from profiles.actions.job_index import JobIndex
from profiles.actions.summaries import JobSummary
from tui_app.widgets.background import in_background

_FIRST_BATCH, _LARGEST_BATCH = 10, 200
_BUSY_POLL_S = 1
_IDLE_POLL_S = 2  # only another dashboard's launch can change anything
_ALERTS_EVERY_S = 10


class JobFeed:
    def __init__(self) -> None:
        self.index = JobIndex()
        self.listeners: list[Callable[[], None]] = []
        self.on_ended: Callable[[list[Job]], None] = lambda _: None
        self.focus: int | None = None  # the job around which progress is wanted
        self.alerts: dict[str, Alert] = {}  # of running jobs, while there is a focus
        self.logs: list[tuple[Job, JobSummary]] = []  # found in the working folder
        self._hurried = asyncio.Event()

    async def run(self) -> None:
        """A long history comes in growing batches, so that the newest jobs do not wait for it."""
        batch = _FIRST_BATCH
        while True:
            before = self.index
            self._hurried.clear()
            index = await in_background(partial(before.refreshed, self.focus, batch))
            if self.index is not before:
                continue  # a launch or deletion came in between, and this look may have missed it
            if index.is_busy or index != before:  # a running job's elapsed time always changes
                self.publish(index)
            if index.new_since(before) >= batch:
                batch = min(2 * batch, _LARGEST_BATCH)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_POLL_S if index.is_busy else _IDLE_POLL_S):
                    await self._hurried.wait()

    async def watch(self) -> None:
        """Apart from the list, which must not wait for a long log."""
        watcher = Watcher()
        while True:
            if self.focus is None or not self.index.count("running"):
                await asyncio.sleep(_IDLE_POLL_S)
                continue
            self.alerts = await in_background(partial(watcher.look, self.index.jobs))
            await asyncio.sleep(_ALERTS_EVERY_S)

    def publish(self, index: JobIndex) -> None:
        before, self.index = self.index, index
        if ended := index.ended_since(before):
            self.on_ended(ended)
        for listener in self.listeners:
            listener()

    def hurry(self) -> None:
        self._hurried.set()
