"""What the probe says of a rank, and how a job's nodes are asked."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from engines import probe
from engines.errors import UserError, explained
from engines.jobs import processes
from engines.jobs.job import Job
from engines.jobs.slurm import client, queries

Frame = tuple[str, int, str, str]  # the file, the line's number, the function, and the line
Call = tuple[str, int | None, str, str]  # the group, its number there, its name, and its size

_BEYOND_THE_WINDOW_S = 25
_A_LIBRARYS = re.compile(r"/torch/|/lib/python[\d.]+/(?!(?:site|dist)-packages)|^<")
_ON_A_NODE = 'exec "$(command -v "$0" || echo python3)" -I -S - "$@"'


@dataclass(slots=True)
class Answer:
    rank: int
    host: str
    pid: int = 0
    process: str = "S"  # its state in /proc
    is_probed: bool = False
    has_answered: bool = False
    stack: list[Frame] = field(default_factory=list)  # the innermost first
    threads: list[list[Frame]] = field(default_factory=list)
    world: int = 0
    busy: list[float] = field(default_factory=list)  # its share of each half of the window
    advanced: int = 0  # collectives that it began in the window
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    recent: list[Call] = field(default_factory=list)
    pending: list[Call] = field(default_factory=list)
    waited_s: float | None = None  # since it began the oldest of those, or else its last
    usual_gap_s: float = 0
    is_habitual: bool = False
    problem: str | None = None

    @property
    def own_frame(self) -> Frame | None:
        """The innermost that is neither Python's nor torch's."""
        own = (frame for frame in self.stack if not _A_LIBRARYS.search(frame[0]))
        return next(own, next(iter(self.stack), None))

    @property
    def where(self) -> str | None:
        frame = self.own_frame
        return frame and f"{frame[0]}:{frame[1]} in {frame[2]}"


_FIELDS = {each.name for each in fields(Answer)}


def ask(job: Job, window_s: float) -> list[Answer]:
    """Nodes that do not answer in time are left out. Raises UserError."""
    return parsed(_on_each_node(job, ["look", str(window_s)], window_s))


def terminate_ranks(job: Job) -> int:
    """Returns how many there were."""
    return len(parsed(_on_each_node(job, ["term"], 0)))


def parsed(lines: Iterable[str]) -> list[Answer]:
    pieces: dict[str, list[str]] = {}
    for line in lines:
        host, _, piece = line.partition(" ")
        pieces.setdefault(host, []).append(piece)
    answers: dict[int, Answer] = {}
    for host, own in pieces.items():
        with suppress(ValueError, LookupError, TypeError):
            for rank in json.loads("".join(own))["ranks"]:
                answer = Answer(host=host, **{name: rank[name] for name in _FIELDS & rank.keys()})
                if answer.world or answer.rank not in answers:
                    answers[answer.rank] = answer
    return [answers[rank] for rank in sorted(answers)]


def _on_each_node(job: Job, words: list[str], window_s: float) -> list[str]:
    """The program goes by standard input and its answer by standard output, so no file is made."""
    command, env = ["bash", "-c", _ON_A_NODE, sys.executable], dict(os.environ)
    if job.slurm_id:
        number, nodes = client.number_of(job.slurm_id), len(queries.hosts(job.nodes or "")) or 1
        step = f"--jobid={number} --overlap --job-name=moetui-probe --mpi=none --gres=none --mem=0"
        step += (
            f" --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --kill-on-bad-exit=0 --chdir=/"
        )
        command = ["srun", *step.split(), *client.on_cluster(job.slurm_id), *command]
        command, env = [*command, f"SLURM_JOB_ID={number}"], client.environment("srun")
    elif not job.runs_here:
        raise UserError(f"job {job.id} runs on {job.place}: inspect it from there")
    elif sys.platform != "linux":
        raise UserError("looking inside a job needs Linux")
    else:
        command.append(f"{processes.MARK}={job.id}")
    with explained(f"run {command[0]}"):
        asking = subprocess.Popen(
            [*command, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env | {processes.GUARD_MARK: "1"},
        )
        program = Path(probe.__file__).with_name("node.py").read_bytes()
    try:
        said, errors = asking.communicate(program, timeout=window_s + _BEYOND_THE_WINDOW_S)
    except subprocess.TimeoutExpired as late:
        asking.terminate()  # with SIGKILL, srun would leave its step behind
        said, errors = late.stdout or b"", b"no node answered in time"
    if not said:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"cannot look inside job {job.id}: {cause}")
    return said.decode(errors="replace").splitlines()
