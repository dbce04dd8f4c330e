"""A live log. It holds only the rows on screen, so the file's size makes no difference."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from rich.segment import Segment
from textual.strip import Strip
from textual.widget import Widget
from textual.worker import get_current_worker

from engines.errors import UserError
from engines.logs import search
from engines.logs.file import LogFile, open_log
from engines.masking import Masker
from tui_app.widgets.dialogs import Prompt
from tui_app.widgets.keys import key, moves
from tui_app.widgets.log_rows import MAX_SHOWN_BYTES, Layout, Position, Row
from tui_app.widgets.text import one_line

_SIDEWAYS = 20
_CONTEXT_ROWS = 2  # shown above a line that is jumped to


class LogView(Widget, can_focus=True):
    BINDINGS = [
        *moves(up="move(-1)", down="move(1)", top="top", bottom="follow"),
        key("h,left", f"sideways(-{_SIDEWAYS})", "left", hint=False),
        key("l,right", f"sideways({_SIDEWAYS})", "right", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.border_title = "Log"
        self._wrap = True  # or the loss, far along Megatron's line, would be out of sight
        self._needle = ""
        self.open(None, Masker())

    @property
    def is_following(self) -> bool:
        return self._top is None

    def open(self, path: Path | None, mask: Masker) -> None:
        self._path, self._mask = path, mask
        self._top: Position | None = None
        self._marked: int | None = None
        self._indent = 0
        self._seen = (0, 0)  # inode and size
        self._rows: list[Row] = []
        self._redraw()

    def poll(self) -> None:
        self._redraw(only_if_changed=True)

    def render_line(self, y: int) -> Strip:
        strip = self._rows[y][1] if y < len(self._rows) else Strip([])
        return strip.extend_cell_length(self.size.width).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self._top = self._top and Position(self._top.offset)
        self._redraw()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def action_move(self, rows: int) -> None:
        def move(log: LogFile, layout: Layout) -> None:
            top = self._rows[0][0] if self._rows else Position(0)
            if rows < 0 and (above := layout.rows_before(log, top, -rows)):
                self._top = above[0][0]
            elif rows > 0 and not self.is_following:
                below = layout.rows_from(log, top, rows + self.size.height + 1)
                self._top = below[rows][0] if len(below) > rows + self.size.height else None

        self._redraw(move)

    def action_page_up(self) -> None:
        self.action_move(-max(1, self.size.height - 1))

    def action_page_down(self) -> None:
        self.action_move(max(1, self.size.height - 1))

    def action_top(self) -> None:
        self._top = Position(0)
        self._redraw()

    def action_follow(self) -> None:
        self._top = None
        self._redraw()

    def action_sideways(self, columns: int) -> None:
        self._indent = 0 if self._wrap else min(max(0, self._indent + columns), MAX_SHOWN_BYTES)
        self._redraw()

    def toggle_wrap(self) -> None:
        self._wrap, self._indent = not self._wrap, 0
        self.on_resize()

    def jump_to(self, offset: int) -> None:
        self._marked, self._indent, self._wrap = offset, 0, True

        def move(log: LogFile, layout: Layout) -> None:
            above = layout.rows_before(
                log, Position(offset), min(_CONTEXT_ROWS, self.size.height // 3)
            )
            self._top = above[0][0] if above else Position(offset)

        self._redraw(move)

    async def start_search(self) -> None:
        about = "Letter case counts only if you type a capital."
        await self.app.push_screen(Prompt("Find in the log", about, self.find))

    async def choose_filter(self) -> None:
        raise UserError("This log cannot be filtered yet.")

    def toggle_fold(self) -> None:
        raise UserError("This log cannot be folded yet.")

    def find(self, needle: str | None = None, *, backwards: bool = False) -> None:
        """Go to the next line that holds `needle`, or the last one searched for."""
        if needle is not None:
            self._needle, self._marked = needle, None
            self._redraw()
        if self._needle and self._path:
            self.border_subtitle = "searching…"
            self.run_worker(self._search(self._path, backwards), group="search", exclusive=True)

    async def _search(self, path: Path, backwards: bool) -> None:
        worker, needle = get_current_worker(), os.fsencode(self._needle)
        marked, top = self._marked, self._rows[0][0].offset if self._rows else 0

        def look() -> int | None:
            with open_log(path) as log:
                start = top if marked is None else marked
                if marked is not None and not backwards:
                    start = next((line.end for line in log.lines_from(marked)), marked)
                for origin in (start, log.size if backwards else 0):  # then round from the far end
                    found = search.find(log, needle, origin, backwards, lambda: worker.is_cancelled)
                    if found is not None:
                        return found
            return None

        try:
            found = await asyncio.to_thread(look)
        except UserError:
            found = None
        if path != self._path:
            return
        if found is None:
            self.border_subtitle = one_line(f"no line holds {self._needle!r}")
        else:
            self.jump_to(found)

    def _redraw(
        self,
        move: Callable[[LogFile, Layout], None] | None = None,
        *,
        only_if_changed: bool = False,
    ) -> None:
        if self._path and self.is_mounted and self.size.area:
            try:
                with open_log(self._path) as log:
                    if only_if_changed and self._seen == (log.inode, log.size):
                        return
                    self._read(log, move)
            except UserError as error:
                self._seen = (0, 0)
                self._rows = [(Position(0), Strip([Segment(one_line(str(error)).plain)]))]
        self.refresh()

    def _read(self, log: LogFile, move: Callable[[LogFile, Layout], None] | None) -> None:
        inode, size = self._seen
        if size and not log.continues(inode, size):
            self._top, self._marked, self._rows = None, None, []
        self._seen = (log.inode, log.size)
        width, height = self.size
        layout = Layout(
            self.app.console,
            self._mask,
            width,
            self._wrap,
            self._indent,
            self._needle,
            self._marked,
        )
        if move:
            move(log, layout)
        if self._top is None:
            self._rows = layout.rows_before(log, Position(log.size), height)
            where = "following" if log.size else "no output yet"
        else:
            self._rows = layout.rows_from(log, self._top, height)
            where = f"{self._top.offset / max(1, log.size):.0%} · G follows"
        column = f"column {self._indent + 1} · " if self._indent else ""
        self.border_subtitle = column + ("" if self._wrap else "not wrapped · ") + where
