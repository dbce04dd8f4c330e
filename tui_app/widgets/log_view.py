"""A live log. It holds only the rows on screen, so the file's size makes no difference."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import work
from textual.strip import Strip
from textual.widget import Widget

from engines.logs.view.searching.query import Query
from engines.logs.view.searching.scan import Search
from engines.logs.view.selecting.pages import Pages
from engines.logs.view.selecting.selection import Selection
from engines.masking import Masker
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import key, moves
from tui_app.widgets.log import captions
from tui_app.widgets.log.filtering import filter_dialog
from tui_app.widgets.log.finder import Finder
from tui_app.widgets.log.frame import Aim, Frame, draw, is_current
from tui_app.widgets.log.rows import MAX_SHOWN_BYTES, Layout, Position
from tui_app.widgets.log.search_line import SearchLine

_SIDEWAYS = 20
_CONTEXT_ROWS = 2  # shown above a line that is jumped to


class LogView(Widget, can_focus=True):
    BINDINGS = [
        *moves(up="move(-1)", down="move(1)", top="top", bottom="follow"),
        key("h,left", f"sideways(-{_SIDEWAYS})", "left", hint=False),
        key("l,right", f"sideways({_SIDEWAYS})", "right", hint=False),
        key("escape", "end_search", "end search", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._wrap = True  # or the loss, far along Megatron's line, would be out of sight
        self._pages = Pages(Selection())
        self._finder = Finder(self, self._show_found)
        self._is_stale = self._is_due = self._is_reading = False
        self.open(None, Masker())

    @property
    def is_following(self) -> bool:
        return self._aim.anchor is None

    def open(self, path: Path | None, mask: Masker) -> None:
        """The filter and the text searched for carry over from the log before."""
        if self.is_mounted:
            self._finder.stop()
            self.workers.cancel_group(self, "read")  # the log before may be the one that hangs
        self._is_reading = False
        self._path, self._mask = path, mask
        self._aim, self._frame, self._indent = Aim(), Frame(), 0
        self._marked: int | None = None
        self._strips: list[Strip] = []
        self.refresh()
        self.select(self._pages.selection)

    def poll(self) -> None:
        self._is_due = True
        self._start_reading()

    def render_line(self, y: int) -> Strip:
        strip = self._strips[y] if y < len(self._strips) else Strip([])
        return strip.extend_cell_length(self.size.width).apply_style(self.rich_style)

    def on_unmount(self) -> None:
        self._finder.searcher.close()

    def on_resize(self) -> None:
        anchor = self._aim.anchor
        self._go(replace(self._aim, anchor=anchor and Position(anchor.offset)))

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def action_move(self, rows: int) -> None:
        if self.is_following and rows < 0 and len(self._frame.rows) >= self.size.height > 0:
            self._go(Aim(self._frame.rows[0][0], rows))
        else:  # also if the end is not on screen yet: no key is lost to a slow disk
            self._go(replace(self._aim, shift=self._aim.shift + rows))

    def action_page_up(self) -> None:
        self.action_move(-max(1, self.size.height - 1))

    def action_page_down(self) -> None:
        self.action_move(max(1, self.size.height - 1))

    def action_top(self) -> None:
        self._go(Aim(Position(0)))

    def action_follow(self) -> None:
        self._marked = None
        self._go(Aim())

    def action_sideways(self, columns: int) -> None:
        self._indent = 0 if self._wrap else min(max(0, self._indent + columns), MAX_SHOWN_BYTES)
        self._redraw()

    def toggle_wrap(self) -> None:
        self._wrap, self._indent = not self._wrap, 0
        self.on_resize()

    def jump_to(self, offset: int) -> None:
        """Single out the line that starts there, even if the filter would hide it."""
        self._marked, self._indent, self._wrap = offset, 0, True
        self._go(Aim(Position(offset), -min(_CONTEXT_ROWS, self.size.height // 3), to_match=True))

    def select(self, selection: Selection) -> None:
        self._pages = Pages(selection)
        self.border_title = Text(" · ".join(["Log", *selection.labels]))
        self.on_resize()

    async def choose_filter(self) -> None:
        await self.app.push_screen(filter_dialog(self.app, self._pages.selection, self.select))

    def toggle_fold(self) -> None:
        self.select(replace(self._pages.selection, fold=not self._pages.selection.fold))

    async def start_search(self) -> None:
        aim, start = self._aim, self._top_offset()

        def changed(query: Query) -> None:
            self._finder.query, self._marked = query, None
            if query.text:
                self._search(start)
            else:
                self._finder.clear()
                self._go(aim)

        def cancelled() -> None:
            self._aim = aim
            self._clear_search()

        self.screen.set_focus(self)
        self._finder.searcher.warm_up()
        line = SearchLine(
            self._finder.query.is_regex,
            changed=changed,
            step=lambda backwards: self.find(backwards=backwards),
            cancelled=cancelled,
        )
        await self.app.push_screen(line)

    def find(self, *, backwards: bool = False) -> None:
        """Go to the next match: from the marked line if it is in sight, else from the top row."""
        in_sight = {position.offset for position, _ in self._frame.rows}
        if self._marked is not None and (self._marked in in_sight or self._aim.to_match):
            self._search(self._marked, backwards=backwards, skips_start=True)
        else:
            self._search(self._top_offset(), backwards=backwards)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "end_search" or bool(self._finder.query.text)

    def action_end_search(self) -> None:
        if self._finder.is_running:
            self._finder.stop()
            self._caption()
        else:
            self._clear_search()

    def _clear_search(self) -> None:
        self._finder.clear()
        self._finder.searcher.close()
        self._marked = None
        self._redraw()

    def _search(self, start: int, *, backwards: bool = False, skips_start: bool = False) -> None:
        query, selection = self._finder.query, self._pages.selection
        if self._path and query.text:
            self._finder.start(
                Search(self._path, query, self._mask, selection, start, backwards, skips_start)
            )

    def _show_found(self, offset: int | None) -> None:
        if offset is not None:
            self.jump_to(offset)
        elif self._finder.is_running:
            self._caption()
        else:
            self._redraw()

    def _top_offset(self) -> int:
        return self._frame.rows[0][0].offset if self._frame.rows else 0

    def _go(self, aim: Aim) -> None:
        self._aim = aim
        self._redraw()

    def _redraw(self) -> None:
        self._is_stale = True
        self._start_reading()

    def _start_reading(self) -> None:
        if self._path is None:
            self._show(Frame(aim=self._aim))
        elif self.is_mounted and not self._is_reading:
            self._is_reading = True
            self._read(self._path)

    @work(group="read")
    async def _read(self, path: Path) -> None:
        """Off the event loop, as the file may hang. A filter takes short turns: the next line to
        show may be gigabytes away.
        """
        while self._is_stale or self._is_due:
            self._is_due = False
            if not self._is_stale and await in_background(partial(is_current, path, self._frame)):
                continue
            pages, aim = self._pages, self._aim
            frame = await in_background(self._drawing())
            if pages is self._pages:
                has_moved_on = aim is not self._aim and not frame.is_new_log
                self._show(replace(frame, aim=self._aim) if has_moved_on else frame)
                self._is_stale |= frame.stopped_at is not None
        self._is_reading = False

    def _drawing(self) -> Callable[[], Frame]:
        self._is_stale = False
        if not (self._path and self.is_mounted and self.size.area):
            return partial(Frame, aim=self._aim)
        layout = Layout(
            self.app.console,
            self._mask,
            *self.size,
            self._wrap,
            self._indent,
            self._finder.matcher,
            self._marked,
        )
        return partial(draw, self._path, self._pages, layout, self._aim, self._frame)

    def _show(self, frame: Frame) -> None:
        self._frame, self._aim = frame, frame.aim
        if frame.is_new_log:
            self._marked = None
            self._finder.stop()
        self._caption()
        strips = [strip for _, strip in frame.rows] or captions.in_place_of_rows(frame, self)
        if strips != self._strips:
            self._strips = strips
            self.refresh()

    def _caption(self) -> None:
        self.border_subtitle = captions.subtitle(
            self._frame, self._finder, self._mask, self._indent if not self._wrap else None
        )
