"""The tables of `moetui report`, beside the iterations."""

from collections.abc import Mapping, Sequence
from typing import Any

from engines.logs.formats import registry
from tui_app import wording

Tables = Mapping[str, Sequence[Mapping[str, Any]]]


def main_table(tables: Tables) -> str | None:
    """The one that `--csv` prints if there are no iterations."""
    return next((name for name in registry.headings() if name in tables), None)


def as_text(tables: Tables) -> list[list[list[str]]]:
    """The cells of each table that has rows, under its headings."""
    return [
        [[*headings.values()], *([cell(row.get(key)) for key in headings] for row in tables[name])]
        for name, headings in registry.headings().items()
        if tables.get(name)
    ]


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}" if 100 <= value < 1e9 else wording.number(value)
    return "-" if value is None else str(value)
