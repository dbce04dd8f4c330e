"""On a node: `node.py NAME=VALUE look SECONDS` prints JSON about the job's ranks.

The job's processes are those with that variable. With `term` in place of `look`, its ranks get
SIGTERM.
"""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_NUMBERS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_LAUNCHER = re.compile(
    r"(?:^|/)(?:torchrun|ft_launcher|deepspeed|accelerate)$"
    r"|^(?:torch\.distributed\.(?:run|launch)|deepspeed\.launcher\.\w+)$"
)
_HELPER = re.compile(r"multiprocessing\.(?:resource_tracker|forkserver)|compile_worker|wandb")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_HEARS_WITHIN_S, _ANSWERS_WITHIN_S, _DUMPS_WITHIN_S = 3, 10, 1


class Process:
    def __init__(self, pid: int) -> None:
        self.pid, self.place = pid, Path(f"/proc/{pid}")
        pairs = os.fsdecode((self.place / "environ").read_bytes()).split("\0")
        self.env = dict(pair.partition("=")[::2] for pair in pairs)
        self.words = os.fsdecode((self.place / "cmdline").read_bytes()).split("\0")
        self.parent = int(self._status()[1])
        self.files: dict[str, Path] = {}
        self.answer: dict[str, Any] = {}
        self.was_stopped = self.state == "T"

    @property
    def state(self) -> str:
        with suppress(OSError):
            return self._status()[0].upper()
        return "X"

    @property
    def number(self) -> int:
        given = (self.env.get(name, "") for name in _NUMBERS)
        return int(self.answer.get("rank", next(filter(str.isdecimal, given), 0)))

    @property
    def is_python(self) -> bool:
        with suppress(OSError):
            return "python" in (self.place / "exe").resolve().name
        return False

    @property
    def may_be_a_rank(self) -> bool:
        is_launcher = any(map(_LAUNCHER.search, self.words[:5]))
        return self.is_python and not is_launcher and not _HELPER.search(" ".join(self.words[:4]))

    def ask(self, question: bytes) -> None:
        for link in (self.place / "fd").iterdir():
            with suppress(OSError):
                found = re.search(
                    r"/moetui-(stacks|answers)-?(\d*)\.\w+ \(deleted\)$",
                    os.readlink(link),  # noqa: PTH115
                )
                if found:
                    self.files[found[1]] = link
                    self.files.update({"questions": link.with_name(found[2])} if found[2] else {})
        if "questions" in self.files and self.files["questions"].is_fifo():
            pipe = os.open(self.files["questions"], os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, question)
            finally:
                os.close(pipe)

    def has_heard(self, token: str) -> bool:
        with suppress(OSError), self.files["answers"].open("rb") as file:
            return token.encode() in file.read(64)
        return False

    def has_answered(self, token: str) -> bool:
        with suppress(OSError, ValueError, KeyError):
            answer = self.answer or json.loads(self.files["answers"].read_bytes())
            if answer["token"] == token:
                self.answer = answer
        return bool(self.answer)

    def ask_by_signal(self) -> None:
        os.truncate(self.files["stacks"], 0)
        os.kill(self.pid, signal.SIGURG)

    def dumped_stack(self) -> list[list[Any]]:
        with suppress(OSError, KeyError):
            frames = _FRAME.findall(self.files["stacks"].read_text(errors="replace"))[:40]
            return [[path, int(n), name, self._line(path, int(n))] for path, n, name in frames]
        return []

    def _line(self, path: str, number: int) -> str:
        with suppress(OSError, IndexError):
            inside = self.place / ("root" if path.startswith("/") else "cwd") / path.lstrip("/")
            return inside.read_text(errors="replace").split("\n")[number - 1].strip()[:200]
        return ""

    def _status(self) -> list[str]:
        return (self.place / "stat").read_text(errors="replace").rpartition(")")[2].split()


def of_the_job(mark: str) -> list[Process]:
    """Two nodes of a test cluster may be one machine."""
    name, _, value = mark.partition("=")
    node = os.environ.get("SLURMD_NODENAME") if name == "SLURM_JOB_ID" else None
    found = []
    for pid in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            each = Process(pid)
            is_here = node is None or each.env.get("SLURMD_NODENAME") == node
            if each.env.get(name) == value and is_here and "MOETUI_GUARD" not in each.env:
                found.append(each)
    return found


def ranks_among(processes: list[Process]) -> list[Process]:
    """A rank's children inherit its number, and so may a launcher that nobody knows."""
    if any("LOCAL_RANK" in each.env or "rank" in each.answer for each in processes):
        processes = [
            each for each in processes if "LOCAL_RANK" in each.env or "rank" in each.answer
        ]
    numbers = {each.pid: each.number for each in processes}
    by_number: dict[int, Process] = {}
    for each in sorted(
        processes, key=lambda p: ("rank" not in p.answer, numbers.get(p.parent) == p.number)
    ):
        by_number.setdefault(each.number, each)
    return [*by_number.values()]


def look(processes: list[Process], window_s: float) -> list[dict[str, Any]]:
    token = os.urandom(6).hex()
    for each in processes:
        with suppress(OSError):
            each.ask(f"{token} {window_s}\n".encode())
    awake = [each for each in processes if "stacks" in each.files and not each.was_stopped]
    _wait(lambda: all(each.has_heard(token) for each in awake), _HEARS_WITHIN_S)
    heard = [each for each in awake if each.has_heard(token)]
    _wait(lambda: all(each.has_answered(token) for each in heard), window_s + _ANSWERS_WITHIN_S)
    for each in awake:
        each.has_answered(token)
    silent = [each for each in awake if not each.answer]
    for each in silent:
        with suppress(OSError):
            each.ask_by_signal()
    _wait(lambda: all(each.dumped_stack() for each in silent), _DUMPS_WITHIN_S)
    for each in silent:
        each.has_answered(token)
    return [
        {
            "stack": each.dumped_stack() if each in silent else [],
            **each.answer,
            "rank": each.number,
            "pid": each.pid,
            "process": "S" if each.state == "T" and not each.was_stopped else each.state,
            "is_probed": "stacks" in each.files,
            "has_answered": bool(each.answer),
        }
        for each in ranks_among(processes)
    ]


def _wait(condition: Any, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def main(mark: str, action: str, window_s: str = "0") -> None:
    processes = [each for each in of_the_job(mark) if each.may_be_a_rank]
    if action == "term":
        ranks = [{"rank": each.number, "pid": each.pid} for each in ranks_among(processes)]
        for rank in ranks:
            with suppress(OSError):
                os.kill(rank["pid"], signal.SIGTERM)
    else:
        ranks = look(processes, float(window_s))
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    # srun keeps only short lines of different nodes apart, so each piece says whose it is.
    text = json.dumps({"host": host, "ranks": ranks}, separators=(",", ":"))
    for start in range(0, len(text), 800):
        sys.stdout.write(f"{host} {text[start : start + 800]}\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
