"""A program on a pseudo-terminal, timed from outside as its user would see it."""

import os
import select
import subprocess
import termios
import time
from typing import Self

import psutil

_TIMEOUT_S = 60


class Terminal:
    def __init__(self, command: list[str], size: tuple[int, int]) -> None:
        self._controller, terminal = os.openpty()
        termios.tcsetwinsize(terminal, size[::-1])
        self.started = time.perf_counter()
        self._child = subprocess.Popen(command, preexec_fn=lambda: os.login_tty(terminal))
        os.close(terminal)
        self._process = psutil.Process(self._child.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        os.close(self._controller)

    @property
    def cpu_s(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system

    @property
    def memory_mb(self) -> float:
        return float(self._process.memory_info().rss / 1e6)

    def type(self, keys: str) -> None:
        os.write(self._controller, keys.encode())

    def wait_for(self, text: str) -> float:
        """When the text was drawn."""
        seen = b""
        while text.encode() not in seen:
            if not self._has_output(_TIMEOUT_S):
                raise TimeoutError(f"{text!r} was never drawn")
            seen += os.read(self._controller, 1 << 16)
        return time.perf_counter()

    def settle(self, quiet_s: float) -> float | None:
        """When the last byte came before a silence, or None if none came."""
        last = None
        while self._has_output(quiet_s):
            os.read(self._controller, 1 << 16)
            last = time.perf_counter()
        return last

    def _has_output(self, within_s: float) -> bool:
        return bool(select.select([self._controller], [], [], within_s)[0])
