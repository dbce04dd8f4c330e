"""How both front ends put numbers and states into words."""

import time
from typing import TYPE_CHECKING

from engines.findings import Fix

if TYPE_CHECKING:
    from engines.jobs.job import Job
    from engines.jobs.slurm.client import Partition
    from engines.logs.diagnosis.failure import Failure

_LARGE = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"), (1, ""))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, second = divmod(int(min(seconds, 999 * 86400)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d {hour:02}h" if days < 100 else f"{days}d"
    return (
        f"{hour}h {minute:02}m" if hour else f"{minute}m {second:02}s" if minute else f"{second}s"
    )


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def number(value: float) -> str:
    """About four digits, in at most seven characters for any value that training gives."""
    for limit, suffix in ((1e12, ""), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= limit:
            scale = 1e3 if suffix == "k" else limit
            return f"{value / scale:.4g}{suffix}" if suffix else f"{value:.0e}"
    return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.{3 if abs(value) < 1 else 4}g}"


def parameters(count: int) -> str:
    limit, suffix = next(pair for pair in _LARGE if count >= pair[0] or pair[0] == 1)
    return f"{count / limit:.4g}{suffix} params"


def fix(changes: Fix) -> str:
    def one(key: str, value: str | bool | None) -> str:
        table, _, name = key.partition(".")
        name = {"megatron": f"--{name}", "model": key}.get(table, name)
        if isinstance(value, str):
            return f"set {name} to {value}"
        return f"add {name}" if value else f"remove {name}"

    return ", ".join(one(key, value) for key, value in changes.items())


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def state(job: "Job") -> str:
    if job.is_only_a_log:
        return "log file"
    if job.is_live and job.stop_requested:
        return "stopping"
    if job.is_live and job.slurm_id is None and job.place and not job.runs_here:
        return f"{job.state} on {job.place}"
    detail = job.reason or (job.exit_code if job.state == "failed" else None)
    return job.state if detail is None else f"{job.state} ({detail})"


def partition(offered: "Partition") -> str:
    limit = "no time limit" if offered.time_limit == "infinite" else f"up to {offered.time_limit}"
    facts = [f"{offered.idle_nodes} of {offered.nodes} nodes idle", offered.gres, limit]
    return ", ".join(filter(None, [*facts, "default" * offered.is_default]))


def whereabouts(failure: "Failure") -> str:
    rank = "" if failure.rank is None else f", rank {failure.rank}"
    host = f" on {failure.host}" if failure.host else ""
    file = f" of {failure.file.name}" if failure.file else ""
    if failure.file and failure.file.parent.name.isdecimal():  # torchrun names each rank's alike
        file = f" of {failure.file.parent.name}/{failure.file.name}"
    line = f"line {failure.line}" if failure.line else "near the end"
    return f"{failure.title}{rank}{host}, {line}{file}"
