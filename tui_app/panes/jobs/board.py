"""As many of a job's plots and tables as fit, a page at a time."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text
from textual.containers import Grid
from textual.geometry import Size
from textual.widget import Widget

from engines.logs.metrics.charts import Chart
from tui_app.widgets.keys import key
from tui_app.widgets.text import one_line

if TYPE_CHECKING:
    from tui_app.widgets.plot import Plot

Drawing = Callable[[Size], RenderableType]
_SMALLEST_CARD = Size(50, 8)
_CORNERS = 8  # columns of the frame that a title cannot use


class _Card(Widget):
    DEFAULT_CSS = "_Card { padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }"
    _drawing: Drawing | None = None

    def show(self, drawing: Drawing) -> None:
        self._drawing = drawing
        self.refresh()

    def render(self) -> RenderableType:
        return self._drawing(self.size) if self._drawing else ""


class Board(Grid, can_focus=True):
    BINDINGS = [
        key("l,right,j,down,pagedown", "turn(1)", "next", hint=False),
        key("h,left,k,up,pageup", "turn(-1)", "previous", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__(classes="panel")
        self._contents: Mapping[str, Chart | Drawing] = {}
        self._chosen: str | None = None  # until the user turns a page, the first
        self._widgets: dict[str, Plot | _Card] = {}
        self._is_one_at_a_time = False
        self._arranging = asyncio.Lock()

    async def show(self, contents: Mapping[str, Chart | Drawing]) -> None:
        self._contents = contents
        await self._arrange()

    def forget(self) -> None:
        """The next contents are another job's."""
        for widget in self._widgets.values():
            if not isinstance(widget, _Card):
                widget.forget()

    async def on_resize(self) -> None:
        await self._arrange()

    async def action_turn(self, direction: int) -> None:
        pages = self._pages()
        if pages:
            self._chosen = pages[(self._page_number(pages) + direction) % len(pages)][0]
            await self._arrange()

    async def action_enlarge(self) -> None:
        self._is_one_at_a_time = not self._is_one_at_a_time
        await self._arrange()

    def _shape(self) -> tuple[int, int]:
        if self._is_one_at_a_time:
            return 1, 1
        columns = max(1, self.size.width // _SMALLEST_CARD.width)
        return columns, max(1, self.size.height // _SMALLEST_CARD.height)

    def _pages(self) -> list[list[str]]:
        names, (columns, rows) = list(self._contents), self._shape()
        return [names[at : at + columns * rows] for at in range(0, len(names), columns * rows)]

    def _page_number(self, pages: list[list[str]]) -> int:
        return next((number for number, page in enumerate(pages) if self._chosen in page), 0)

    async def _arrange(self) -> None:
        async with self._arranging:
            pages = self._pages()
            if not pages:
                return
            page, contents = pages[self._page_number(pages)], self._contents
            self.styles.grid_size_columns = min(len(page), self._shape()[0])
            if page != list(self._widgets):
                await self.remove_children()
                self._widgets = {name: _widget_for(contents[name]) for name in page}
                await self.mount_all(self._widgets.values())
            for name, widget in self._widgets.items():
                widget.show(self._as_shown(contents[name]))  # type: ignore[arg-type]  # made for it
            names = [*contents]
            while names[0] != page[0] and _width(names, page[-1]) > self.size.width - _CORNERS:
                del names[0]
            self.border_title = Text("… " * (len(names) < len(contents))) + Text(" ").join(
                one_line(name, "reverse" if name in page and len(pages) > 1 else "not bold")
                for name in names
            )
            number = self._page_number(pages) + 1
            turning = f"{number} of {len(pages)} · [ ] turn" * (len(pages) > 1)
            self.border_subtitle = Text(" · ").join(filter(None, [*self._notes(), Text(turning)]))

    def _as_shown(self, content: Chart | Drawing) -> Chart | Drawing:
        return content

    def _notes(self) -> list[Text]:
        """For the frame's lower edge."""
        return []


def _width(names: list[str], last: str) -> int:
    return len(" ".join(names[: names.index(last) + 1]))


def _widget_for(content: Chart | Drawing) -> "Plot | _Card":
    if not isinstance(content, Chart):
        return _Card()
    from tui_app.widgets.plot import Plot

    return Plot()
