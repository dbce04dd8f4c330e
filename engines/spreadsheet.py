"""Rows as CSV, in which text stays text."""

import csv
from collections.abc import Mapping, Sequence
from typing import TextIO


def write(rows: Sequence[Mapping[str, object]], file: TextIO, first: Sequence[str] = ()) -> None:
    """`first` are the leading columns, which are there even with no rows."""
    columns = dict.fromkeys([*first, *(name for row in rows for name in row)])
    writer = csv.DictWriter(file, [*columns], lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(cell) for name, cell in row.items()} for row in rows)


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if isinstance(cell, list):
        cell = " ".join(map(str, cell))
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
