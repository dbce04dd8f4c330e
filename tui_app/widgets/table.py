"""Rows with a cursor. Textual's DataTable takes several times as long to start and to move."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from tui_app.widgets.keys import moves

Columns = Sequence[tuple[str, int | None]]  # heading and width; None takes what is left
Rows = dict[str, tuple[Text, ...]]  # by a key that lasts; one that starts with HEADING is no choice
HEADING = "\0"
_GAP = 2


class LazyRows(Mapping[str, tuple[Text, ...]]):
    """For a long list: only the rows that are drawn are made."""

    def __init__(self, keys: Collection[str], cells: Callable[[str], tuple[Text, ...]]) -> None:
        self._keys, self._cells = keys, cells

    def __getitem__(self, key: str) -> tuple[Text, ...]:
        return self._cells(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class Table(ScrollView, can_focus=True, inherit_bindings=False):
    COMPONENT_CLASSES = {"table--cursor"}
    DEFAULT_CSS = """
    Table { overflow-x: hidden; scrollbar-size: 0 1; }
    Table > .table--cursor { background: $block-cursor-blurred-background; }
    Table:focus > .table--cursor { background: $primary; color: $block-cursor-foreground; }
    """
    BINDINGS = moves(up="move(-1)", down="move(1)", top="top", bottom="bottom")

    def __init__(self, *, header: bool = False, **options: Any) -> None:
        super().__init__(**options)
        # Called at once, where a message would reach the screen a frame later.
        self.on_move: Callable[[], None] = lambda: None
        self.cursor = 0
        self._header = int(header)
        self._columns: Columns = ()
        self._rows: Mapping[str, tuple[Text, ...]] = {}
        self._keys: list[str] = []
        self._drawn: dict[tuple[int, int], Strip] = {}  # by row and width
        self._width, self._style = 0, Style()

    @property
    def current(self) -> str | None:
        return self._keys[self.cursor] if self._keys else None

    def show(self, columns: Columns, rows: Mapping[str, tuple[Text, ...]]) -> None:
        """The cursor stays with its row if that is still there, and else in its place."""
        key = self.current
        self._columns, self._rows, self._keys = columns, rows, list(rows)
        row = self._keys.index(key) if key is not None and key in rows else self.cursor
        self.cursor = self._nearest(row, 1)
        self.virtual_size = Size(0, len(rows) + self._header)
        self._drawn.clear()
        self.refresh()
        if self.current != key:
            self.on_move()
        if self.current != key or not self.scroll_y <= self.cursor < self.scroll_y + self._page:
            self.call_after_refresh(self._scroll_to_cursor)  # once the new height is laid out

    def select(self, key: str | None) -> None:
        if key is not None and key in self._rows:
            self._go(self._keys.index(key), 1)

    def action_move(self, rows: int) -> None:
        self._go(self.cursor + rows, 1 if rows > 0 else -1)

    def action_page_up(self) -> None:
        self.action_move(-self._page)

    def action_page_down(self) -> None:
        self.action_move(self._page)

    def action_top(self) -> None:
        self._go(0, 1)

    def action_bottom(self) -> None:
        self._go(len(self._keys), 1)

    def on_click(self, event: events.Click) -> None:
        if at := event.get_content_offset(self):
            self._go(at.y - self._header + self.scroll_offset.y, 1)

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn.clear()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Each walks up to the screen, which is too slow to do for every line.
        self._width, self._style = self.scrollable_content_region.width, self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        row = -1 if y < self._header else y - self._header + self.scroll_offset.y
        if row >= len(self._keys):
            return Strip.blank(self._width, self._style)
        if row == self.cursor:
            over = self.get_component_rich_style("table--cursor")
            return Strip(Segment.apply_style(self._draw(row, ">"), post_style=over), self._width)
        if (row, self._width) not in self._drawn:
            self._drawn[row, self._width] = self._draw(row, " ")
        return self._drawn[row, self._width]

    def fitted(self, cell: Text, width: int) -> Text:
        fitted = cell.copy()
        fitted.truncate(width, overflow="ellipsis", pad=True)
        return fitted

    @property
    def _page(self) -> int:
        return max(1, self.size.height - self._header)

    def _draw(self, row: int, pointer: str) -> Strip:
        headings = (Text(heading, "bold dim") for heading, _ in self._columns)
        cells = headings if row < 0 else self._rows[self._keys[row]]
        room = self._width - _GAP * len(self._columns)
        fixed = [size and min(size, room * 2 // 3) for _, size in self._columns]
        rest = room - sum(size or 0 for size in fixed)
        line = Text(pointer)
        for cell, size in zip(cells, fixed, strict=True):
            line.append_text(self.fitted(cell, max(2, size or rest))).append(" " * _GAP)
        segments = [*Segment.apply_style(line.render(self.app.console), self._style)]
        return Strip(Segment.adjust_line_length(segments, self._width, self._style), self._width)

    def _nearest(self, row: int, direction: int) -> int:
        """The nearest row that is no heading. A heading always has such a row below it."""
        row = max(0, min(row, len(self._keys) - 1))
        if self._keys and self._keys[row].startswith(HEADING):
            return min(row + (direction if row else 1), len(self._keys) - 1)
        return row

    def _go(self, row: int, direction: int) -> None:
        before, self.cursor = self.cursor, self._nearest(row, direction)
        if self.cursor != before:
            for changed in (before, self.cursor):
                self.refresh_line(changed + self._header)
            self._scroll_to_cursor()
            self.on_move()

    def _scroll_to_cursor(self) -> None:
        has_heading = self.cursor and self._keys[self.cursor - 1].startswith(HEADING)
        top = min(self.scroll_offset.y, self.cursor - bool(has_heading))
        if self.size.height:
            self.scroll_y = self.scroll_target_y = max(top, self.cursor - self._page + 1)
