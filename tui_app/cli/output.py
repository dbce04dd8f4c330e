"""Printing, and exit statuses."""

import json
import math
import os
import sys
from collections.abc import Sequence

from engines.logs.io.text import plain
from engines.masking import Masker

FINE, FAILED, UNUSABLE = 0, 1, 2


def say(text: str) -> None:
    print(plain(text))


def complain(text: str) -> None:
    print(f"moetui: {plain(Masker(os.environ.items())(text))}", file=sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> None:
    from rich.cells import cell_len, set_cell_size  # a check does without

    cells = [[" ".join(plain(cell).split()) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())


def as_json(value: object) -> None:
    print(json.dumps(_finite(value), indent=2, allow_nan=False))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
