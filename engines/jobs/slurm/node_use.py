"""Each node's memory and accelerators, as sample.sh leaves them in the job's folder."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MIB = 1 << 20
_LARGEST_SAMPLE = 64 << 10
# Percent busy, memory used and memory in all. Under MIG, NVIDIA's are "[N/A]".
_DEVICES = (
    (re.compile(r"^nvidia \d+, *([^,\n]+), *([^,\n]+), *([^,\n]+)$", re.M), _MIB),
    (re.compile(r"^amd (\d+) (\d+) (\d+)$", re.M), 1),
    (re.compile(r"\| *\w{4}:\w\w:\w\w\.\w *\| *(\S+) .*?(\d+) */ *(\d+) *\|$", re.M), _MIB),
)


@dataclass(frozen=True)
class Device:
    busy_percent: int | None
    used_bytes: int | None
    total_bytes: int | None


@dataclass(frozen=True)
class NodeUse:
    name: str  # as Slurm knows it
    host: str  # as the node calls itself
    sampled: float
    used_bytes: int
    total_bytes: int
    devices: tuple[Device, ...]


def read(job_folder: Path, since: float = 0) -> list[NodeUse]:
    """Samples older than `since` are of an earlier attempt, which may have had other nodes."""
    uses = []
    for path in sorted(job_folder.glob("nodes/[!.]*")):
        with suppress(OSError), path.open(errors="replace") as file:
            if (sampled := path.stat().st_mtime) >= since:
                uses.append(_parse(path.name, sampled, file.read(_LARGEST_SAMPLE)))
    return uses


def _parse(name: str, sampled: float, text: str) -> NodeUse:
    memory = {key: int(kib) << 10 for key, kib in re.findall(r"^Mem(\w+): *(\d{1,18})", text, re.M)}
    total = memory.get("Total", 0)
    host = re.match(r"host (\S+)", text)
    devices = tuple(
        Device(_count(busy, 1), _count(used, unit), _count(size, unit))
        for pattern, unit in _DEVICES
        for busy, used, size in pattern.findall(text)
    )
    used_bytes = total - memory.get("Available", total)
    return NodeUse(name, host[1] if host else name, sampled, used_bytes, total, devices)


def _count(text: str, unit: int) -> int | None:
    return int(text[:18]) * unit if text.isdecimal() else None
