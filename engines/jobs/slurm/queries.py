"""What squeue and sacct say of the user's jobs."""

import os
import re
from collections.abc import Collection
from itertools import islice, product

from pydantic import BaseModel, ConfigDict

from engines.jobs.slurm import client

ENDED = frozenset(
    """
    BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT
    """.split()
)
_FIELDS = """
    JobID State Reason RestartCnt NodeList SubmitTime StartTime EndTime exit_code ArrayJobID
    ArrayTaskID UserName Name WorkDir StdOut Command
""".split()
# Names and paths can hold any printable character, and a line break.
_BETWEEN, _AFTER = "\x1f", "\x1e"
_MOST_HOSTS = 100_000
_PATTERN = re.compile(r"%(\d*)(.)")


class Entry(BaseModel):
    """One job, as Slurm last described it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    state: str
    exit_code: int | None = None
    reason: str = ""
    restarts: int = 0
    nodes: str = ""
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    name: str = ""
    cwd: str = ""
    log: str = ""
    command: str = ""
    is_a_further_task: bool = False  # of an array, whose own id another task has


def queue(cluster: str) -> dict[str, Entry]:
    """By id, every job of the user's that the controller remembers."""
    columns = ",".join(f"{field}:{_BETWEEN}" for field in _FIELDS[:-1])
    text = client.call(
        "squeue",
        "--noheader",
        "--all",
        "--states=all",
        f"--user={os.getuid()}",
        f"--Format={columns},{_FIELDS[-1]}:{_AFTER}",
        *client.on_cluster(f";{cluster}"),
    )
    entries = {}
    for line in text.split(_AFTER):
        if len(cells := line.split(_BETWEEN)) == len(_FIELDS):
            row = dict(zip(_FIELDS, cells, strict=True))
            number = row["JobID"] = row["JobID"].split("\n")[-1].strip()  # after "CLUSTER: name"
            entries[f"{number};{cluster}" if cluster else number] = _of_squeue(row)
    return entries


def _of_squeue(row: dict[str, str]) -> Entry:
    state = row["State"].strip()
    exit_code = _exit_of_squeue(row["exit_code"]) if state in ENDED else None
    names = {"j": row["JobID"], "x": row["Name"], "u": row["UserName"], "A": row["ArrayJobID"]}
    names |= {"a": row["ArrayTaskID"], "b": row["ArrayTaskID"][-1:], "r": row["RestartCnt"]}
    names |= {"N": first[0]} if (first := hosts(row["NodeList"].strip())) else {}
    log = row["StdOut"].strip()
    log = "" if log in ("", "N/A", "(null)") else log_name(log, names)
    return Entry(
        state=state,
        exit_code=exit_code,
        reason="" if row["Reason"].strip() == "None" else row["Reason"].strip(),
        restarts=_number(row["RestartCnt"]) or 0,
        nodes=row["NodeList"].strip(),
        submitted=_number(row["SubmitTime"]),
        started=None if state == "PENDING" else _number(row["StartTime"]),
        ended=_number(row["EndTime"]) if state in ENDED else None,
        name=row["Name"],
        cwd=row["WorkDir"],
        log=os.path.join(row["WorkDir"], log) if log else "",  # noqa: PTH118
        command=row["Command"],
        is_a_further_task=row["ArrayTaskID"].isdecimal() and row["ArrayJobID"] != row["JobID"],
    )


def _exit_of_squeue(text: str) -> int | None:
    """`code:signal` from 23.02. Before, a wait status or the mark of a job that never ran."""
    if pair := re.fullmatch(r"\s*(\d+):(\d+)\s*", text):
        return _exit(int(pair[1]), int(pair[2]))
    status = _number(text)
    return None if status is None or status > 0xFFFF else _exit(status >> 8, status & 0x7F)


def hosts(abbreviated: str) -> list[str]:
    """`n[01-03,7],x` as a list of names."""
    names: list[str] = []
    for name in re.findall(r"(?:[^,\[]|\[[^]]*\])+", abbreviated):
        parts = [_numbers(p) if n % 2 else [p] for n, p in enumerate(re.split(r"[][]", name))]
        names += map("".join, islice(product(*parts), _MOST_HOSTS))
    return names


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges)
        for number in range(int(first), int(last or first) + 1)[:_MOST_HOSTS]
    ]


def accounts(slurm_ids: Collection[str]) -> dict[str, Entry]:
    """How these jobs, all of one cluster, ended. Raises UserError if there is no accounting."""
    ids = {client.number_of(slurm_id): slurm_id for slurm_id in slurm_ids}
    text = client.call(
        "sacct",
        "--noheader",
        "--allocations",
        "--parsable2",
        f"--jobs={','.join(ids)}",
        "--format=JobIDRaw,State,ExitCode,NodeList,End",
        *client.on_cluster(next(iter(slurm_ids))),
    )
    entries = {}
    for row in re.finditer(r"^(\d+)\|([A-Z_]+)[^|]*\|(\d+):(\d+)\|([^|]*)\|(.*)$", text, re.M):
        if row[1] in ids and row[2] in ENDED:
            exit_code, nodes = _exit(int(row[3]), int(row[4])), row[5].replace("None assigned", "")
            entry = Entry(state=row[2], exit_code=exit_code, nodes=nodes, ended=_number(row[6]))
            entries[ids[row[1]]] = entry
    return entries


def log_name(pattern: str, values: dict[str, str]) -> str:
    """sbatch's file name pattern, with the values that are known filled in."""
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern)
    values = {"%": "%", "J": values["j"], "t": "0", "n": "0", "s": "batch"} | values

    def fill(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0])
        return value.zfill(min(int(match[1][:2] or 0), 10)) if value.isdecimal() else value

    return _PATTERN.sub(fill, pattern)


def is_known_when_submitted(pattern: str) -> bool:
    folder, _, name = pattern.rpartition("/")
    is_for_later = "%" in folder or re.search(r"%\d*[^\djJAxu%]", name.replace("%%", ""))
    return not (is_for_later or pattern.startswith("/dev/"))


def as_pattern(path: str) -> str:
    """The pattern that stands for just this path. Any backslash turns `%` off."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _exit(status: int, signal: int) -> int:
    return 128 + signal if 0 < signal < 65 else status


def _number(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() else None
