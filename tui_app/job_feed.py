"""Keeps the list of jobs fresh, for the header and for any pane that listens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from engines.jobs.job import Job
from profiles.actions.job_index import Roster

_BUSY_POLL_S = 1
_IDLE_POLL_S = 2  # only another dashboard's launch can change anything


class JobFeed:
    def __init__(self) -> None:
        self.roster = Roster()
        self.listeners: list[Callable[[], None]] = []
        self.on_ended: Callable[[list[Job]], None] = lambda _: None
        self.focus: int | None = None  # the job around which progress is wanted
        self._hurried = asyncio.Event()

    async def run(self) -> None:
        while True:
            before = self.roster
            self._hurried.clear()
            roster = await asyncio.to_thread(before.refreshed, self.focus)
            if self.roster is not before:
                continue  # a launch or deletion came in between, and this look may have missed it
            if roster.is_busy or roster != before:  # a running job's elapsed time always changes
                self.publish(roster)
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_POLL_S if roster.is_busy else _IDLE_POLL_S):
                    await self._hurried.wait()

    def publish(self, roster: Roster) -> None:
        before, self.roster = self.roster, roster
        if ended := roster.ended_since(before):
            self.on_ended(ended)
        for listener in self.listeners:
            listener()

    def hurry(self) -> None:
        self._hurried.set()
