"""Rows as CSV, in which text stays text."""

import csv
from collections.abc import Mapping, Sequence
from typing import TextIO

from engines.logs.io.text import plain


def write(rows: Sequence[Mapping[str, object]], file: TextIO, first: Sequence[str] = ()) -> None:
    """`first` are the leading columns, which are there even with no rows."""
    columns = dict.fromkeys([*first, *(name for row in rows for name in row)])
    writer = csv.DictWriter(file, [*columns], lineterminator="\n")
    writer.writerow({name: _inert(name) for name in columns})
    writer.writerows({name: _inert(cell) for name, cell in row.items()} for row in rows)


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, and a terminal an escape."""
    if isinstance(cell, list):
        cell = " ".join(map(str, cell))
    if not isinstance(cell, str):
        return cell
    text = plain(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
