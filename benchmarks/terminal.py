"""A program on a pseudo-terminal, timed from outside as its user would see it."""

import os
import select
import subprocess
import termios
import time
from contextlib import suppress
from typing import Self

import psutil

_TIMEOUT_S = 120


class Terminal:
    def __init__(self, command: list[str], size: tuple[int, int], **env: str) -> None:
        self._controller, terminal = os.openpty()
        termios.tcsetwinsize(terminal, size[::-1])
        self.started = time.perf_counter()
        self._child = subprocess.Popen(
            command, preexec_fn=lambda: os.login_tty(terminal), env=os.environ | env
        )
        os.close(terminal)
        self._process = psutil.Process(self._child.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._child.wait()
        os.close(self._controller)

    @property
    def cpu_s(self) -> float:
        """With that of its children, living or not."""
        total = 0.0
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total

    @property
    def memory_mb(self) -> float:
        """With that of its children."""
        total = 0.0
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss / 1e6
        return total

    def type(self, keys: str) -> None:
        os.write(self._controller, keys.encode())

    def wait_for(self, text: str, *, pressing: str = "") -> float:
        """When the text was drawn. Until then, `pressing` is typed in every silence."""
        wanted, seen, deadline = text.encode(), b"", time.perf_counter() + _TIMEOUT_S
        while wanted not in seen:
            if time.perf_counter() > deadline:
                raise TimeoutError(f"{text!r} was never drawn")
            if self._has_output(0.1):
                seen = seen[-len(wanted) :] + os.read(self._controller, 1 << 16)
            else:
                self.type(pressing)
        return time.perf_counter()

    def first_output(self) -> float:
        """When the next byte came."""
        if not self._has_output(_TIMEOUT_S):
            raise TimeoutError("nothing was drawn")
        return time.perf_counter()

    def settle(self, quiet_s: float) -> float | None:
        """When the last byte came before a silence, or None if none came."""
        last = None
        while self._has_output(quiet_s):
            os.read(self._controller, 1 << 16)
            last = time.perf_counter()
        return last

    def run_for(self, seconds: float) -> None:
        """Take whatever is drawn meanwhile, or the program would wait for us."""
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if self._has_output(left):
                os.read(self._controller, 1 << 16)

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    def _has_output(self, within_s: float) -> bool:
        return bool(select.select([self._controller], [], [], within_s)[0])
