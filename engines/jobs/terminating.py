"""Ends a local job's processes, politely and then firmly.

This runs as a worker in a session of its own, so that the firm part comes even if the dashboard
or its SSH connection does not last that long.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from engines import worker
from engines.errors import UserError, explained
from engines.jobs import processes

_KILL_WAIT_S = 10
_TORCHRUN_WAIT_S = 15  # to exit by itself once its ranks have: slow on a busy machine
_POLL_S = 0.05


def end(job_id: str, supervisor: int | None, grace_s: float) -> None:
    words = [job_id, str(supervisor or 0), str(grace_s)]
    with explained(f"stop job {job_id}"):
        ender = subprocess.Popen(
            [sys.executable, worker.__file__, __name__, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    # Not subprocess.run, which would kill it on Ctrl-C.
    complaint = ender.communicate()[1].decode(errors="replace").strip()
    if ender.returncode:
        raise UserError(f"cannot stop job {job_id}: {complaint}")


def main(argv: list[str]) -> None:
    tree, grace_s = _Tree(argv[0], supervisor=int(argv[1])), float(argv[2])
    tree.ask(until=time.monotonic() + grace_s)
    if left := tree.force():
        sys.exit(f"SIGKILL did not end pid {', '.join(str(process.pid) for process in left)}")


class _Tree:
    """The supervisor is spared until last, so that it can write the exit status."""

    def __init__(self, job_id: str, supervisor: int) -> None:
        self._job_id, self._supervisor = job_id, supervisor
        self._known: list[psutil.Process] = []

    def ask(self, until: float) -> None:
        """torchrun is asked after its ranks. It would signal them again, and kill them in 30 s."""
        first = self._remaining()
        ranks = {agent: _children(agent) for agent in first if processes.is_torchrun(agent)}
        self._send(signal.SIGTERM, (process for process in first if not ranks.get(process)))
        self._send(signal.SIGCONT, first)  # a suspended process cannot act on SIGTERM
        last_busy = {agent: time.monotonic() for agent in ranks if ranks[agent]}
        while self._remaining() and (now := time.monotonic()) < until:
            for agent in list(last_busy):
                if any(map(processes.is_alive, ranks[agent])):
                    last_busy[agent] = now
                    continue
                patience = min(_TORCHRUN_WAIT_S, (until - last_busy[agent]) / 2)
                has_restarted = set(_children(agent)) - set(ranks[agent])
                if has_restarted or now - last_busy[agent] > patience:
                    self._send(signal.SIGTERM, [agent])
                    del last_busy[agent]
            time.sleep(_POLL_S)

    def force(self) -> list[psutil.Process]:
        """Returns the processes that outlast this."""
        started = time.monotonic()
        while (left := self._remaining()) and time.monotonic() - started < _KILL_WAIT_S:
            if time.monotonic() - started > _KILL_WAIT_S / 2:
                self._supervisor = 0
            self._send(signal.SIGKILL, left)
            time.sleep(_POLL_S)
        return left

    def _remaining(self) -> list[psutil.Process]:
        # Remembered between calls: an unmarked child cannot be found again once orphaned.
        # While any is known, its descendants will do, and the whole machine need not be searched.
        self._known = processes.with_descendants(self._known) or processes.search(self._job_id)
        self._known = [process for process in self._known if process.pid != os.getpid()]
        return self._known

    def _send(self, number: signal.Signals, targets: Iterable[psutil.Process]) -> None:
        for process in targets:
            if process.pid != self._supervisor:
                with suppress(psutil.Error):
                    process.send_signal(number)  # psutil checks that the pid is not reused


def _children(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children()
    return []
