"""Which rank ran where, pieced together from what NCCL, torchrun and srun let drop."""

import re
from dataclasses import dataclass, field, replace
from typing import TypeVar

from engines.logs.diagnosis import speakers
from engines.logs.diagnosis.events import ErrorEvent
from engines.logs.diagnosis.signatures import TASK_FAILURE, Priority

Key = TypeVar("Key")
Value = TypeVar("Value")

KEYWORDS = (b"Init COMPLETE", b"NCCL INFO Bootstrap", b"  host      : ", b"(local_rank: ")
_MOST = 32_768  # entries in a table
_N = r"(\d{1,9})"
_NAME = r"([\w.-]{1,100})"
_LABEL = re.compile(rf" *{_N}: ")
# Of prefixes in a row, the last rank wrote the line: the others had got no further.
_PREFIXED = re.compile(rf"\[rank{_N}\](?!: ?\[rank\d)")
_NAMED_RANK = re.compile(
    rf"\bon rank {_N}\b|\bRank {_N}, node|\bRank {_N}: found|RankID:{_N}|that process rank {_N}"
)
_NAMED_HOST = re.compile(
    rf"\b[Nn]ode: {_NAME}(?:,|\s*$)|, node {_NAME},"
    rf"|(?:Node failure on|failed on node|\d on node) {_NAME}"
    rf"|^(?!\d+:){_NAME}: \[rank"
    rf"| ON {_NAME} (?:UNCORRECTABLE|CANCELLED(?!.{{0,60}}NODE FAIL))|slurmstepd-{_NAME}: "
)
_NCCL = re.compile(rf"(?<![\w.-]){_NAME}:{_N}:\d+ \[{_N}\]")
_COMMUNICATOR = re.compile(rf" rank {_N} n[rR]anks {_N} ")
_TASKS = re.compile(rf"srun: error: {_NAME}: tasks? ([\d,-]{{1,200}}):")
_SUMMARY = re.compile(
    rf"  host +: {_NAME}|  rank +: {_N} \(local_rank: {_N}"
    rf"|  exitcode +: (-?\d{{1,3}}) \(pid: {_N}|  traceback +: "
)
_WORKER = re.compile(rf"local_rank: \d+ \(pid: {_N}")
# The exception, where torchrun's summary quotes a traceback.
_RECORDED = re.compile(r"(?: *\d+: )?(?:\[\w+\]:)?  [\w.]{1,200}(?:Error|Exception)\b")
_TEED = re.compile(rf"\[default{_N}\]:")
_MPI_TAG = re.compile(rf"\[[\w.@-]{{1,100}},{_N}\]<std(?:err|out)>")
_FORCED = re.compile(rf"Unable to shutdown process {_N} via")
_ENDED_BY_SLURM = re.compile(r": (?:Terminated|Killed|Exited with exit code 1(?:37|43))")
_LOOPBACK = re.compile(r"(?i:(?:ip6-)?localhost[46]?(?:\..*)?)|127(?:\.\d+){3}|0\.0\.0\.0")
_ABORTED = -6


@dataclass
class Worker:
    """An entry of torchrun's summary."""

    host: str
    task: int | None
    rank: int | None = None
    local_rank: int | None = None
    pid: int | None = None
    status: int | None = None


@dataclass
class RankMap:
    workers: list[Worker] = field(default_factory=list)
    task_hosts: dict[int, str] = field(default_factory=dict)
    rank_hosts: dict[int, str] = field(default_factory=dict)
    first_ranks: dict[str, int] = field(default_factory=dict)  # by host
    process_ranks: dict[str, int] = field(default_factory=dict)  # by "host:pid"
    forced: list[tuple[int | None, int]] = field(default_factory=list)  # task and pid, as killed
    per_host: int = 1  # at least
    world_size: int = 0  # at least
    tasks_are_ranks: bool | None = None
    tasks_share_hosts: bool = False
    failed_tasks: dict[int, str] = field(default_factory=dict)  # by themselves, with their hosts
    is_cancelled: bool = False  # tasks that end from here on were made to

    def learn(self, line: str) -> None:
        task = _number(_LABEL.match(line))
        self.is_cancelled |= "CANCELLED AT" in line
        if "torch.distributed.elastic" in line:
            self.tasks_are_ranks = False
        if nccl := _NCCL.search(line):
            self._learn_from_nccl(line, nccl, task)
        elif summary := _SUMMARY.search(line):
            self._learn_from_summary(summary, task)
        elif ended := _TASKS.search(line):
            was_ended = self.is_cancelled or bool(_ENDED_BY_SLURM.search(line))
            self._learn_from_srun(ended[1], set(_numbers(ended[2])), has_failed=not was_ended)
        elif forced := _FORCED.search(line):
            self.forced = [*self.forced[-1023:], (task, int(forced[1]))]
        elif task is not None and (rank := _number(_PREFIXED.search(line))) is not None:
            self._compare(task, rank)

    def joined(self, other: "RankMap") -> "RankMap":
        """With what another file of the run tells."""
        if other == RankMap():
            return self
        merged = {}
        for name, own in vars(self).items():
            theirs = getattr(other, name)
            if isinstance(own, dict):
                merged[name] = theirs | own
            elif isinstance(own, list):
                merged[name] = (own + theirs)[-1024:]
            else:
                merged[name] = theirs if own is None else max(own, theirs or own)
        return replace(self, **merged)

    def sign(self, event: ErrorEvent, heading: str = "", tensor_size: int | None = None) -> None:
        """Notes what the line itself, or its traceback's heading, says of who printed it."""
        said = event.text
        event.task = _number(_LABEL.match(said))
        if _SUMMARY.search(said) or _RECORDED.match(said):
            if worker := self._latest_worker(event.task):
                event.rank, event.host = worker.rank, worker.host
                if (event.task, worker.pid) in self.forced:  # by torchrun, as another had failed
                    event.priority = Priority.AFTERMATH
            return
        if event.rank is None:
            event.rank = _number(_PREFIXED.search(said) or _NAMED_RANK.search(said))
        if event.rank is None:
            event.rank = speakers.rank(heading or said, tensor_size)
        event.pid, event.host = _number(_WORKER.search(said)), speakers.host(said)
        event.is_the_scripts &= event.rank is None and event.task is None
        event.may_be_caught &= event.rank is None
        if TASK_FAILURE in said:
            event.task = None  # the label and the host are a bystander's
        elif named := _NAMED_HOST.search(said):
            event.host = named[named.lastindex or 0]
        elif nccl := _NCCL.search(said):
            event.host, event.pid = nccl[1], int(nccl[2])
        elif ended := _TASKS.search(said):
            event.host, event.task = ended[1], int(ended[2]) if ended[2].isdigit() else None

    def rank_of(self, event: ErrorEvent) -> int | None:
        if event.rank is not None:
            return event.rank
        nearby = self._near(event)
        if event.pid is not None:
            found = [worker.rank for worker in nearby if worker.pid == event.pid]
            return found[0] if found else self.process_ranks.get(f"{event.host}:{event.pid}")
        if event.kind != "config" and (local_rank := _number(_TEED.search(event.text))) is not None:
            teed = {worker.rank for worker in nearby if worker.local_rank == local_rank}
            if len(teed) == 1:
                return teed.pop()
        if event.kind in ("gpu_fault", "gpu_oom"):  # a GPU's runtime names no rank, and aborts
            aborted = [worker.rank for worker in nearby if worker.status == _ABORTED]
            if len(aborted) == 1:
                return aborted[0]
        if self.tasks_are_ranks is not False and (tag := _MPI_TAG.search(event.text)):
            return int(tag[1])
        is_slurms = "slurmstepd" in event.text  # it borrows the label of its node's first task
        return event.task if self.tasks_are_ranks and not is_slurms else None

    def only_failed_rank(self, event: ErrorEvent) -> int | None:
        failed = [worker.rank for worker in self._near(event) if (worker.status or 0) > 0]
        return failed[0] if len(failed) == 1 else None

    def host_of(self, rank: int | None, task: int | None) -> str | None:
        if task in self.task_hosts:
            return self.task_hosts[task]
        if rank is None:
            return None
        firsts = self.first_ranks.items()
        around = (host for host, first in firsts if 0 <= rank - first < self.per_host)
        if host := real_host(self.rank_hosts.get(rank) or next(around, None)):
            return host
        if self.tasks_are_ranks is False:
            return None
        is_sure = self.tasks_are_ranks or self.tasks_share_hosts
        return (self.task_hosts if is_sure else self.failed_tasks).get(rank)

    def only_failed_host(self, rank: int | None, task: int | None) -> str | None:
        """The one host on which srun saw a task fail, unless the log puts others there."""
        hosts = set(self.failed_tasks.values())
        is_a_task = rank is not None and (self.tasks_are_ranks or self.tasks_share_hosts)
        if len(hosts) != 1 or task is not None or is_a_task:
            return None
        host = hosts.pop()
        placed = {each.partition(".")[0] for each in self.rank_hosts.values()}
        return None if rank is not None and host.partition(".")[0] in placed else host

    def _near(self, event: ErrorEvent) -> list[Worker]:
        return [
            worker
            for worker in self.workers
            if worker.task in (event.task, None) and event.host in (worker.host, None)
        ]

    def _learn_from_nccl(self, line: str, nccl: re.Match[str], task: int | None) -> None:
        if task is not None and real_host(nccl[1]):
            _note(self.task_hosts, task, nccl[1])
        # A rank is global only in the largest communicator.
        if (joined := _COMMUNICATOR.search(line)) and int(joined[2]) >= self.world_size:
            if int(joined[2]) > self.world_size:
                self.world_size, self.rank_hosts, self.process_ranks = int(joined[2]), {}, {}
            _note(self.rank_hosts, int(joined[1]), nccl[1])
            _note(self.process_ranks, f"{nccl[1]}:{nccl[2]}", int(joined[1]))

    def _learn_from_srun(self, host: str, tasks: set[int], *, has_failed: bool) -> None:
        """Tasks of one host that end in different ways are ranks: torchrun is one task a host."""
        neighbours = {task + side for task in tasks for side in (-1, 1)} - tasks
        self.tasks_share_hosts |= len(tasks) > 1
        if self.tasks_are_ranks is None and host in map(self.task_hosts.get, neighbours):
            self.tasks_are_ranks = True
        for task in tasks if real_host(host) else ():
            _note(self.task_hosts, task, host)
            if has_failed:
                _note(self.failed_tasks, task, host)

    def _learn_from_summary(self, summary: re.Match[str], task: int | None) -> None:
        host, rank, local_rank, status, pid = summary.groups()
        self.tasks_are_ranks = False
        if host:
            self.workers = [*self.workers[-1023:], Worker(host, task)]
            if task is not None and real_host(host):
                _note(self.task_hosts, task, host)
        elif worker := self._latest_worker(task):
            if rank:
                worker.rank, worker.local_rank = int(rank), int(local_rank)
                self.per_host = max(self.per_host, int(local_rank) + 1)
                _note(self.rank_hosts, worker.rank, worker.host)
                _note(self.first_ranks, worker.host, worker.rank - int(local_rank))
            elif status:
                worker.status, worker.pid = int(status), int(pid)

    def _latest_worker(self, task: int | None) -> Worker | None:
        return next((worker for worker in reversed(self.workers) if worker.task == task), None)

    def _compare(self, task: int, rank: int) -> None:
        if task != rank:
            self.tasks_are_ranks = False
        elif rank and self.tasks_are_ranks is None:
            self.tasks_are_ranks = True


def real_host(name: str | None) -> str | None:
    """Every host is `localhost` to itself, so such a name tells none from another."""
    return None if name is None or _LOOPBACK.fullmatch(name) else name


def _note(table: dict[Key, Value], key: Key, value: Value) -> None:
    if len(table) < _MOST or key in table:
        table[key] = value


def _number(match: re.Match[str] | None) -> int | None:
    return int(match[match.lastindex or 0]) if match else None


def _numbers(ranges: str) -> list[int]:
    """Such as 0-3,6."""
    spans = re.findall(rf"{_N}(?:-{_N})?", ranges)
    return [n for first, last in spans for n in range(int(first), int(last or first) + 1)[:256]]
