"""Runs searches in a process of their own.

A thread could not be stopped in the middle of a slow expression or a stalled NFS read, and would
wait for the interpreter's lock at every block while the log's plots are being read.
"""

import asyncio
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from engines import worker
from engines.errors import UserError, explained
from engines.logs.view.searching import serving
from engines.logs.view.searching.scan import Found, Search


class Searcher:
    def __init__(self) -> None:
        self._idle: subprocess.Popen[bytes] | None = None

    def warm_up(self) -> None:
        """Have a process ready, so that the next search starts at once."""
        if self._idle and self._idle.poll() is not None:
            self.close()
        self._idle = self._idle or _start()

    def close(self) -> None:
        if self._idle:
            _end(self._idle)
        self._idle = None

    async def find(self, search: Search, progress: Callable[[float], None]) -> Found | None:
        """Cancelling this ends the process."""
        self.warm_up()
        process, self._idle = self._idle, None
        assert process is not None
        try:
            answer = await _ask(process, search, progress)
        except BaseException:
            _end(process)
            raise
        self.close()
        self._idle = process
        if isinstance(answer, UserError):
            raise answer
        return answer


async def _ask(
    process: subprocess.Popen[bytes], search: Search, progress: Callable[[float], None]
) -> Found | UserError | None:
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        serving.send(search, process.stdin)
        while True:
            answer: serving.Answer = await asyncio.to_thread(pickle.load, process.stdout)
            if not isinstance(answer, float):
                return answer
            progress(answer)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise UserError("the search's process ended unexpectedly") from error


def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", worker.__file__, serving.__name__]
    with explained("start a search"):
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    def reap() -> None:
        with suppress(OSError), process:  # closes the pipes, and waits
            pass

    process.kill()
    threading.Thread(target=reap, daemon=True).start()
