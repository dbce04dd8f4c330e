"""The lines of a trace, and of the `[gen, layer, seconds]` files that hprof's users keep."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

FORMAT = 1
HEADER_KEY = "prefetch_trace"
MAX_LAYER = 4095
_LARGEST = 1e18


class Header(NamedTuple):
    note: str


class Step(NamedTuple):
    gen: int
    mode: str
    start: float
    end: float


class Event(NamedTuple):
    kind: str
    gen: int
    layer: int  # -1 if it has none, as for the expert
    expert: int
    start: float
    end: float
    bytes: int


class Firing(NamedTuple):
    seconds: float
    gen: int
    layer: int

    @property
    def event(self) -> Event:
        return Event("fired", self.gen, self.layer, -1, self.seconds, self.seconds, 0)


class Generated(NamedTuple):
    gen: int
    text: str
    tokens: int
    peak_bytes: int


class Dropped(NamedTuple):
    events: int


Entry = Header | Step | Event | Firing | Generated | Dropped


def parse(line: str) -> Iterator[Entry]:
    """Raises ValueError, with the cause. Kinds of line that a later release adds are skipped."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large or too deep"
        raise ValueError(f"expected one whole JSON value on each line ({cause})") from None
    match value:
        case ["step", gen, str(mode), start, end, *_]:
            yield Step(_whole(gen, "gen"), mode, *_interval(start, end))
        case ["generated", gen, str(text), tokens, peak, *_]:
            sizes = _whole(tokens, "the tokens"), _whole(peak, "the peak")
            yield Generated(_whole(gen, "gen"), text, *sizes)
        case ["dropped", count, *_]:
            yield Dropped(_whole(count, "the count"))
        case [str(kind), gen, layer, expert, start, end, size, *_]:
            subject = _whole(gen, "gen"), _layer(layer, least=-1), _whole(expert, "the expert")
            yield Event(kind, *subject, *_interval(start, end), _whole(size, "the size"))
        case [str(kind), *_]:
            raise ValueError(f"a {kind[:20]!r} line has too few fields")
        case {"prefetch_trace": int(version)}:
            if version > FORMAT:
                raise ValueError(f"the trace has format {version}, from a newer moetui: upgrade")
            yield Header(str(value.get("note", ""))[:200])
        case [list(), *_]:
            yield from map(_firing, value)
        case list() if len(value) % 3 == 0:  # as staging_hprof_get returns them
            yield from (_firing(value[at : at + 3]) for at in range(0, len(value), 3))
        case _:
            raise ValueError("expected a line of a trace, or [gen, layer, seconds]")


def _firing(value: object) -> Firing:
    match value:
        case [gen, layer, seconds]:
            return Firing(_real(seconds, "seconds"), _whole(gen, "gen"), _layer(layer, least=0))
    raise ValueError("expected [gen, layer, seconds]")


def _real(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not -_LARGEST < value < _LARGEST:
        raise ValueError(f"{name} must be a finite number, not {json.dumps(value)[:40]}")
    number: float = value
    return number


def _whole(value: Any, name: str) -> int:
    if _real(value, name) % 1:
        raise ValueError(f"{name} must be a whole number, not {value}")
    return int(value)


def _layer(value: Any, least: int) -> int:
    if not least <= (layer := _whole(value, "the layer")) <= MAX_LAYER:
        raise ValueError(f"the layer must be from 0 to {MAX_LAYER}, not {layer}")
    return layer


def _interval(start: Any, end: Any) -> tuple[float, float]:
    if _real(end, "the end") < _real(start, "the start"):
        raise ValueError("it ends before it starts")
    return start, end
