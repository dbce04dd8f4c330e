"""A table of rows with a cursor, which redraws only what has changed."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text
from textual.coordinate import Coordinate
from textual.widgets import DataTable

from tui_app.widgets.keys import moves

Columns = Sequence[tuple[str, int]]  # heading and width
Rows = dict[str, tuple[Text, ...]]  # by a key that lasts


class Table(DataTable[Text], inherit_bindings=False):
    DEFAULT_CSS = """
    Table, Table:focus { overflow-x: hidden; background: $background; background-tint: 0%; }
    Table { scrollbar-size: 0 1; scrollbar-gutter: stable; max-height: 100%; }
    Table > .datatable--header { background: $background; color: $text-muted; }
    Table:focus > .datatable--header { background-tint: 0%; }
    """
    BINDINGS = moves(up="cursor_up", down="cursor_down", top="scroll_top", bottom="scroll_bottom")

    def __init__(self, **options: Any) -> None:
        super().__init__(cursor_type="row", **options)
        self._shown_columns: Columns = ()
        self._shown: Rows = {}
        self._keys: list[str] = []

    @property
    def current(self) -> str | None:
        return self._keys[self.cursor_row] if 0 <= self.cursor_row < len(self._keys) else None

    def room_for(self, columns: int) -> int:
        """The width that this many columns can share."""
        return max(columns, self.size.width - 1 - 2 * self.cell_padding * columns)

    def select(self, key: str | None) -> None:
        if key in self._shown:
            self.move_cursor(row=self._keys.index(key), animate=False)

    def show(self, columns: Columns, rows: Rows) -> None:
        """The cursor stays with its row if that is still there, and else in its place."""
        if columns == self._shown_columns and list(rows) == self._keys:
            self._update_cells(rows)
            return
        key, row, scroll = self.current, self.cursor_row, self.scroll_y
        self._shown_columns, self._shown, self._keys = columns, rows, list(rows)
        self.clear(columns=True)
        for heading, width in columns:
            self.add_column(Text(heading), width=max(1, width))
        for cells in rows.values():
            self.add_row(*cells)
        self.scroll_y = self.scroll_target_y = scroll
        self.move_cursor(row=self._keys.index(key) if key in rows else row, animate=False)

    def _update_cells(self, rows: Rows) -> None:
        for row, (key, cells) in enumerate(rows.items()):
            for column, (old, new) in enumerate(zip(self._shown[key], cells, strict=True)):
                if (old, old.style) != (new, new.style):
                    self.update_cell_at(Coordinate(row, column), new)
        self._shown = rows
