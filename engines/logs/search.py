"""Finds literal text in a log."""

from collections.abc import Callable

from engines.logs.file import LogFile

_STRIDE = 1 << 20


def find(
    log: LogFile, needle: bytes, start: int, backwards: bool, cancelled: Callable[[], bool]
) -> int | None:
    """Where the nearest line holding `needle` starts: from `start` on, or before it.

    Letter case counts only if the needle has a capital.
    """
    any_case = needle == needle.lower()
    first, last = (0, start) if backwards else (start, log.size)
    strides = range(first, last, _STRIDE)
    for at in reversed(strides) if backwards else strides:
        if cancelled():
            break
        data = log.read(at, min(_STRIDE + len(needle) - 1, last - at))  # a match may straddle two
        data = data.lower() if any_case else data
        if (found := data.rfind(needle) if backwards else data.find(needle)) >= 0:
            return log.line_start(at + found)
    return None
