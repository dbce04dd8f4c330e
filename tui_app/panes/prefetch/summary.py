"""What a trace adds up to: a line that compares the modes, and a row for each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from tui_app import wording
from tui_app.widgets.text import one_line

Row = Mapping[str, Any]

_CALLBACKS = {
    "spread": ("callbacks spread over {} of a step, so reads can overlap compute", ""),
    "mixed": ("callbacks partly spread, over {} of a step: some reads start late", "yellow"),
    "bunched": ("callbacks bunched in {} of a step: reads start too late to be hidden", "red"),
}
_SHORTER = {"Unpredicted": "Unpred.", "Evicted": "Evict."}
_MOST_ROWS = 4
_NOISE = 0.02  # of a step


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


def percent(share: float) -> str:
    return f"{share:.0%}"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "step_s": ("Step ms", milliseconds),
    "stall_s": ("Stall ms", milliseconds),
    "hit_rate": ("Hits", percent),
    "unpredicted": ("Unpredicted", str),
    "late": ("Late", str),
    "evicted": ("Evicted", str),
    "bytes_read": ("Read", wording.size),
    "bytes_wasted": ("Wasted", wording.size),
    "bytes_per_s": ("GB/s", lambda rate: f"{rate / 1e9:.2f}"),
}


def cell(row: Row | None, key: str, show: Callable[[float], str]) -> str:
    return "-" if row is None or row.get(key) is None else show(row[key])


def of_mode(rows: Sequence[Row], mode: str) -> Row | None:
    return next((row for row in rows if row["mode"] == mode), None)


def text(rows: Sequence[Row], width: int, *, is_live: bool = False) -> Text:
    keys = [key for key in _COLUMNS if any(row.get(key) is not None for row in rows)]
    table = [["Mode", *(_COLUMNS[key][0] for key in keys)]] + [
        [one_line(row["mode"]).plain[:16], *(cell(row, key, _COLUMNS[key][1]) for key in keys)]
        for row in rows[:_MOST_ROWS]
    ]
    if sum(_widths(table)) + len(keys) > width:
        table[0] = [_SHORTER.get(heading, heading) for heading in table[0]]
    first, *widths = _widths(table)
    gap = " " * max(1, min(3, (width - first - sum(widths)) // max(1, len(widths))))
    lines = [
        Text(gap.join([name.ljust(first), *map(str.rjust, cells, widths)]))
        for name, *cells in table
    ]
    lines[0].stylize("bold dim")
    conclusion = _conclusion(rows, width, is_live=is_live)
    return Text("\n").join([*conclusion, *_speed(rows), *(lines if keys else [])])


def generated(rows: Sequence[Row], width: int, height: int) -> Text | None:
    """The end of the text so far."""
    if not (written := max((row.get("text") or "" for row in rows), key=len, default="")):
        return None
    paragraphs = filter(str.strip, written[-2 * width * height :].splitlines())
    lines = [line for each in paragraphs for line in one_line(each).wrap(Console(), width)]
    return Text("\n").join(lines[-height:])


def _speed(rows: Sequence[Row]) -> list[Text]:
    ahead, demand = of_mode(rows, "prefetch"), of_mode(rows, "demand")
    if not (ahead and ahead.get("tokens_per_s")):
        return []
    line = Text(f"{ahead['tokens_per_s']:.3g} tokens/s", "bold")
    rest = (
        f" ({demand['tokens_per_s']:.3g} on demand)"
        if demand and demand.get("tokens_per_s")
        else ""
    )
    rest += (
        f" · peak memory {wording.size(ahead['peak_gib'] * 2**30)}" if ahead.get("peak_gib") else ""
    )
    return [Text.assemble(line, rest)]


def _widths(table: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*table, strict=True)]


def _conclusion(rows: Sequence[Row], width: int, *, is_live: bool) -> list[Text]:
    demand = of_mode(rows, "demand")
    ahead = of_mode(rows, "prefetch") or next((row for row in rows if row is not demand), None)
    if ahead is None:
        return [Text("Every expert that was missing was read on demand.", "dim")]
    payoff = _payoff(ahead, demand, is_live=is_live) if demand else None
    parts = [payoff] if payoff else []
    if ahead.get("recall") is not None:
        parts.append(Text(f"recall {ahead['recall']:.0%}"))
    if ahead.get("verdict") in _CALLBACKS:
        words, colour = _CALLBACKS[ahead["verdict"]]
        callbacks = Text(words.format(cell(ahead, "spread", percent)), colour)
        if parts and len(Text(" · ").join([*parts, callbacks])) > width:
            return [Text(" · ").join(parts), callbacks]
        parts.append(callbacks)
    elif not payoff:
        parts.append(Text("too few callbacks yet to tell whether reads are hidden", "dim"))
    return [Text(" · ").join(parts)]


def _payoff(ahead: Row, demand: Row, *, is_live: bool) -> Text | None:
    """The time of a step decides, however well the reads were hidden."""
    changes = {
        name: ahead[key] / demand[key] - 1
        for name, key in (("step", "step_s"), ("stall", "stall_s"))
        if demand[key] and ahead[key] is not None
    }
    if "step" not in changes:
        return None
    if is_live:
        verdict = "So far", "bold"
    elif changes["step"] < -_NOISE:
        verdict = "✓ Prefetching paid", "bold green"
    elif changes["step"] > _NOISE:
        verdict = "✗ Prefetching was slower", "bold red"
    else:
        verdict = "! Prefetching gained nothing", "bold yellow"
    figures = ", ".join(f"{name} {change:+.0%}" for name, change in changes.items())
    return Text.assemble(verdict, f": {figures} vs demand")
