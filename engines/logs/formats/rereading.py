"""Every point of a stretch of steps. A long run's curves keep only extremes, which mislead."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from engines.logs.formats.steps import StepParser
from engines.logs.io.file import open_log

Values = dict[str, dict[float, float]]  # by the curve's full name, and then by step
_PIECE = 16 << 10  # bytes, which hold too few steps for a curve to be thinned


def values_between(path: Path, end: int, trainer: StepParser, first: float, last: float) -> Values:
    """Reads back from `end`, only to step `first`. Of a repeated step, the latest counts."""
    found: Values = defaultdict(dict)
    with open_log(path) as log:
        for _, block in log.blocks_before(end):
            charts = _read(trainer, block).charts
            if not any(c.points[0][0] <= last for chart in charts for c in chart.curves.values()):
                continue
            for piece in _pieces_backwards(block):
                parser = _read(trainer, piece)
                for chart in parser.charts:
                    for label, curve in chart.curves.items():
                        inside = {x: y for x, y in curve.points if first <= x <= last}
                        found[chart.name_of(label)] = inside | found[chart.name_of(label)]
                if parser.steps_seen and parser.timing.done < first:
                    return found
    return found


def _read(like: StepParser, block: bytes) -> StepParser:
    parser = type(like)(keep_rows=False, seq_length=like.seq_length)
    parser.feed(0, block)
    return parser


def _pieces_backwards(block: bytes) -> Iterator[bytes]:
    end = len(block)
    while end > 0:
        start = block.rfind(b"\n", 0, max(0, end - _PIECE)) + 1
        yield block[start:end]
        end = start
