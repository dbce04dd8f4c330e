"""Which rank printed a line, and lists of ranks as people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from engines.errors import UserError
from engines.patterns import Pattern

# What Kubernetes or Compose, srun's --label, mpirun's --tag-output, torchrun's --tee, torch itself,
# and vLLM or Ray put before a line, in that order. Open MPI 5 names the job with an @, and adds a
# space. Of torch's prefixes in a row, the last is that of the rank that wrote the line.
PREFIX = re.compile(
    rb"(?P<container>\[pod/[\w./-]{1,400}\] |[a-zA-Z][\w.-]{0,100}+(?<=\d) {1,40}\| )?"
    rb"(?: {0,6}(?P<task>\d{1,9}):(?: |$))?"
    rb"(?:\[(?:\d{1,9}|(?P<job>[\w.-]{1,100}@\d{1,9})),(?P<mpi>\d{1,9})\]"
    rb"<std(?:err|out)>:(?(job) ?))?"
    rb"(?:\[default(?P<local>\d{1,9})\]:)?"
    rb"(?:\[rank(?P<rank>\d{1,9})\]: ?){0,64}"
    rb"(?P<process>\((?:Worker_TP(?P<worker>\d{1,9})|[\w:-]{1,100}[ \[]rank=(?P<actor>\d{1,9})\]?)?"
    rb"[\w:-]{0,100} pid=\d+(?:, ip=[\d.]{7,15})?\) (?:\[rank(?P<inner>\d{1,9})\]: )?)?"
)
# Two ranks can share a line, so this is looked for anywhere in it.
_GLOBAL_RANK = re.compile(rb"\[rank(\d{1,9})\]:(?! ?\[rank\d)")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_UNRANKED = "none"
_MOST_SPELLED_OUT = 256


def ranks_of(line: bytes, prefix: re.Match[bytes] | None = None) -> list[int]:
    """By the most exact prefix that the line has."""
    prefix = prefix or prefix_of(line)
    if line.find(b"[rank", prefix.end()) >= 0 and (found := _GLOBAL_RANK.findall(line)):
        return [int(rank) for rank in found]
    number = prefix["rank"] or prefix["inner"] or prefix["worker"] or prefix["actor"]
    number = number or prefix["local"] or prefix["mpi"] or prefix["task"]
    return [int(number)] if number else []


def prefix_of(line: bytes) -> re.Match[bytes]:
    prefix = PREFIX.match(line)
    assert prefix  # each part is optional
    return prefix


@dataclass(frozen=True)
class Ranks:
    ranges: tuple[range, ...]
    with_unranked: bool = False

    @classmethod
    def parse(cls, text: str) -> "Ranks":
        words = text.replace(",", " ").split()
        ranges = []
        for word in words or [text]:
            match = _RANGE.fullmatch(word)
            if match and (ranks := range(int(match[1]), int(match[2] or match[1]) + 1)):
                ranges.append(ranks)
            elif word != _UNRANKED:
                raise UserError(f"{word!r} is no rank or range: write a list such as 0,8-15,none")
        return cls(tuple(ranges), _UNRANKED in words)

    @classmethod
    def of(cls, ranks: Iterable[int]) -> "Ranks":
        ranges: list[range] = []
        for rank in sorted(set(ranks)):
            first = ranges.pop().start if ranges and ranges[-1].stop == rank else rank
            ranges.append(range(first, rank + 1))
        return cls(tuple(ranges))

    def __str__(self) -> str:
        words = [f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in self.ranges]
        return ",".join(words + [_UNRANKED] * self.with_unranked)

    @property
    def label(self) -> str:
        return f"rank {self}" if str(self).isalnum() else f"ranks {self}"

    def printed(self, line: bytes) -> bool:
        ranks = ranks_of(line)
        wanted = (rank in each for rank in ranks for each in self.ranges)
        return any(wanted) if ranks else self.with_unranked

    @cached_property
    def hint(self) -> Pattern | None:
        """Matches every line that these ranks printed, if so much can be said briefly."""
        if self.with_unranked or sum(map(len, self.ranges)) > _MOST_SPELLED_OUT:
            return None
        numbers = b"0*(?:%s)" % b"|".join(b"%d" % rank for each in self.ranges for rank in each)
        return Pattern(
            rb"(?:\[rank|\[default|_TP|rank=)%s\D|(?:^|[|\]] ) *%s:|,%s\]<std" % (3 * (numbers,))
        )
