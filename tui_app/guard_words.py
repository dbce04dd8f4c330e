"""How both front ends show ranks, checkpoints and a run's time."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from engines.guard import goodput
from engines.guard.goodput import Cause, Span
from engines.guard.journal import Event
from engines.megatron.checkpoints import Checkpoint
from profiles.actions.inspection import Inspection, ranges
from profiles.actions.saved import Saved
from tui_app import wording

Rows = list[tuple[str, ...]]
MARKS: dict[Cause, str] = {
    "useful": "█",
    "start-up": "s",
    "checkpoints": "c",
    "stalls": "!",
    "repeated": "r",
    "other": "-",
    "queued": "·",
}
_MOST_GROUPS = 20


def ranks(found: Inspection) -> Rows:
    rows: Rows = [("RANKS", "HOST", "STATE", "WHERE")]
    groups = found.groups()
    for group in groups[:_MOST_GROUPS]:
        first, hosts = group[0], {row["host"] for row in group}
        mark = "> " * (first["rank"] in found.blame.culprits)
        state = f"in {first['waits_in']}" if first["waits_in"] else first["state"]
        host = first["host"] if len(hosts) == 1 else f"{len(hosts)} hosts"
        where = "/".join((first["where"] or "").split("/")[-2:])
        rows.append((mark + ranges([row["rank"] for row in group]), host, state, where))
    more = len(groups) - _MOST_GROUPS
    return rows + [("…", "", "", f"{more} more places")] * (more > 0)


def size(size_bytes: float) -> str:
    gib = size_bytes / 2**30
    return f"{gib:,.1f} GiB" if gib >= 1 else f"{gib * 1024:,.1f} MiB"


def checkpoint(each: Checkpoint, saved: Saved) -> tuple[str, ...]:
    loss = saved.losses.get(each.step)
    note = ", the last before the spike" * (each.step == saved.before_the_spike)
    return (
        f"{each.step:,}",
        "" if loss is None else f"{loss:.4g}",
        size(each.size_bytes),
        wording.duration(max(0, time.time() - each.written)) if each.written else "",
        f"no: {each.damage}" if each.damage else f"yes{note}",
    )


def deletion(going: Sequence[Checkpoint]) -> str:
    freed = size(sum(each.size_bytes for each in going))
    names = "".join(f"\n  {each.path.name}  {size(each.size_bytes)}" for each in going)
    return (
        f"This deletes {len(going)} for good, and frees {freed} in {going[0].path.parent}:{names}"
    )


def headline(spans: Sequence[Span]) -> str:
    held_s = sum(span.seconds for span in spans if span.cause != "queued")
    share = goodput.useful_share(spans)
    if share is None:
        return "It has not started yet."
    if not any(span.cause in ("useful", "repeated") for span in spans):
        return f"Its log has no timed step, in {wording.duration(held_s)} of running."
    return f"{share:.0%} useful, of {wording.duration(held_s)} of running."


def timeline(spans: Sequence[Span], width: int) -> list[Cause]:
    """The cause in the middle of each column."""
    ends = [*accumulate(span.seconds for span in spans)]
    middles = ((column + 0.5) / width * ends[-1] for column in range(width if spans else 0))
    return [spans[min(bisect_right(ends, at), len(spans) - 1)].cause for at in middles]


def causes(spans: Sequence[Span]) -> Rows:
    whole_s = sum(span.seconds for span in spans if span.cause != "queued") or 1
    heading: Rows = [("", "TIME", "SHARE", "GPU-HOURS")]
    return heading + [
        (
            f"{MARKS[cause]} {cause}",
            wording.duration(seconds),
            "" if cause == "queued" else f"{seconds / whole_s:.1%}",
            "" if hours is None or cause == "queued" else f"{hours:,.{1 if hours >= 1 else 3}f}",
        )
        for cause, (seconds, hours) in goodput.totals(spans).items()
        if seconds
    ]


def events(noted: Sequence[Event]) -> Rows:
    heading: Rows = [("WHEN", "EVENT", "")]
    return heading + [(wording.moment(e.time), e.event.replace("_", " "), e.message) for e in noted]
