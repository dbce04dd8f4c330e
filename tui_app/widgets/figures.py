"""The table of a sweep's points, of any kind."""

from collections.abc import Sequence

from rich.text import Text

from tui_app.widgets.table import Rows, Table

STATES = {
    "running": ("▶ running", "cyan"),
    "waiting": ("", "dim"),
    "failed": ("✗ failed", "red"),
    "missing": ("? no result", "magenta"),
    "stopped": ("■ stopped", "yellow"),
}


class Figures(Table):
    """Names, and columns of numbers that are as wide as they need to be."""

    def __init__(self) -> None:
        super().__init__(header=True, classes="panel")
        self._figures: tuple[list[tuple[str, int]], Rows] = ([("", 0)], {})

    def show_figures(self, headings: Sequence[str], rows: dict[str, list[Text]]) -> None:
        columns = zip(map(Text, headings), *rows.values(), strict=True)
        first, *widths = (max(cell.cell_len for cell in column) for column in columns)
        for cells in rows.values():
            for cell, width in zip(cells[1:], widths, strict=True):
                cell.align("right", width)
        others = [
            (text.rjust(width), width) for text, width in zip(headings[1:], widths, strict=True)
        ]
        self._figures = [(headings[0], first), *others], {k: (*c,) for k, c in rows.items()}
        self.on_resize()

    def on_resize(self) -> None:
        (first, *others), rows = self._figures
        has_room = sum(width + 2 for _, width in (first, *others)) < self.size.width
        self.show([first if has_room else (first[0], None), *others], rows)
