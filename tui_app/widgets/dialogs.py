"""Small questions. Escape always backs out, and does nothing."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, TypeVar

from rich.console import RenderableType
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from engines.errors import UserError
from engines.logs.io.text import plain
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import Hints, Scroller, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal, one_line

_Result = TypeVar("_Result")
_PATIENCE_S = 0.5  # so long, keys that were typed ahead are held for the dialog that follows
_FRAME, _REFUSAL = 4, 3  # rows


class Dialog(ModalScreen[object]):
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 60%; }
    Dialog.opaque { background: $background; }
    Dialog > Vertical {
        width: 76; max-width: 100%; height: auto; max-height: 100%;
        border: round $accent; border-title-style: bold; background: $background; padding: 0 1;
    }
    Dialog.tall > Vertical { width: 110; height: 100%; }
    Dialog.long > Vertical { width: 110; }
    Dialog.long Scroller { height: auto; }
    Dialog #problem { color: $text-error; display: none; }
    Dialog Hints { background: $background; padding: 0; dock: none; margin-top: 1; }
    Dialog Scroller { height: 1fr; }
    Dialog Table { height: auto; max-height: 12; }
    """
    BINDINGS = [key("escape", "dismiss", "cancel")]

    def __init__(self, title: str, explanation: str = "") -> None:
        super().__init__()
        self._heading, self._explanation = title, explanation

    def compose(self) -> ComposeResult:
        # With 256 colours, dimming what lies behind would turn its blue to teal.
        self.set_class(self.app.console.color_system != "truecolor", "opaque")
        with Vertical() as frame:
            frame.border_title = one_line(self._heading)
            if self._explanation:
                yield Paragraph(literal(self._explanation))
            yield from self.body()
            yield Paragraph(id="problem")
            yield Hints()

    def body(self) -> ComposeResult:
        yield from ()

    def on_mount(self) -> None:
        # At once, and not when first drawn: the next key may already be waiting.
        self.set_focus(next(iter(self.query("Input, TextArea, Table, Scroller")), None))

    def complain(self, message: str) -> None:
        problem = self.query_one("#problem", Paragraph)
        problem.update(literal(f"✗ {message}"))
        problem.display = True
        self._leave_room()

    def on_resize(self) -> None:
        self._leave_room()

    def _leave_room(self) -> None:
        """Long text takes the height that it needs, short of the frame, the keys and a refusal."""
        for scroller in self.query("Dialog.long Scroller"):
            taken = _FRAME + _REFUSAL * self.query_one("#problem").display
            scroller.styles.max_height = max(1, self.app.size.height - taken)

    async def finish(self, action: Callable[[], object]) -> None:
        """Do it and close. If it is refused, stay open with the reason: no input is lost.

        To lead to another dialog, `action` returns it. One that it pushed would be the one closed.
        """
        await carry_out(self.app, action, self)


class Waiting(Dialog):
    """Work that may hang, and what to do with its result. It is seen only if the work is slow.

    An action returns it, as it would any dialog. Backing out drops the result.
    """

    BINDINGS = [key("q", "app.quit", "quit", "Quit; jobs keep running")]

    def __init__(
        self, doing: str, work: Callable[[], _Result], then: Callable[[_Result], object]
    ) -> None:
        super().__init__("Waiting", f"{doing}…")
        self.asker: Dialog | None = None
        self.result = in_background(work)
        self.go_on: Callable[[], object] = lambda: then(self.result.result())

    def on_mount(self) -> None:
        self.result.add_done_callback(lambda _: self._wake())

    def on_screen_resume(self) -> None:
        self._wake()

    def on_unmount(self) -> None:
        self.result.cancel()

    def _wake(self) -> None:
        if not self.result.cancelled():
            self.app.call_later(self._end)  # in turn with the keys

    async def _end(self) -> None:
        if self.result.done() and self.is_attached and self.app.screen_stack[-1:] == [self]:
            self.dismiss()
            try:
                await carry_out(self.app, self.go_on, self.asker)
            except UserError as error:
                self.app.notify(plain(str(error)), severity="error", markup=False)


async def carry_out(
    app: App[Any], action: Callable[[], object], asker: Dialog | None = None
) -> None:
    """A refusal is shown in `asker`, or raised if there is none."""
    try:
        follow_up = action()
        while isinstance(follow_up, Waiting):
            await asyncio.wait([follow_up.result], timeout=_PATIENCE_S)
            if not follow_up.result.done():
                follow_up.asker = asker
                await app.push_screen(follow_up)
                return
            follow_up = follow_up.go_on()
    except UserError as error:
        if asker is None:
            raise
        asker.complain(str(error))
        return
    if asker:
        asker.dismiss()
    if isinstance(follow_up, Dialog):
        await app.push_screen(follow_up)
    elif isawaitable(follow_up):
        await follow_up


class Prompt(Dialog):
    BINDINGS = [Binding("enter", "accept", "accept", priority=True)]

    def __init__(
        self,
        title: str,
        explanation: str,
        accept: Callable[[str], object],
        text: str = "",
        *,
        secret: bool = False,
    ) -> None:
        super().__init__(title, explanation)
        self._accept, self._text, self._secret = accept, text, secret

    def body(self) -> ComposeResult:
        entry = Input(self._text, password=self._secret, compact=True, select_on_focus=False)
        entry.select_all()
        yield entry

    def typed(self) -> str:
        return self.query_one(Input).value

    async def action_accept(self) -> None:
        await self.finish(lambda: self._accept(self.typed()))


@dataclass(frozen=True)
class Choice:
    label: str
    action: Callable[[], object]


class Choose(Dialog):
    BINDINGS = [key("enter", "accept", "choose")]

    def __init__(
        self, title: str, explanation: str, choices: Sequence[Choice], current: str | None = None
    ) -> None:
        super().__init__(title, explanation)
        self._choices = {choice.label: choice for choice in choices}
        self._current = current

    def body(self) -> ComposeResult:
        yield Table()

    def on_mount(self) -> None:
        table = self.query_one(Table)
        table.show([("", None)], {label: (one_line(label),) for label in self._choices})
        table.select(self._current)

    async def action_accept(self) -> None:
        await self.finish(self._choices[self.query_one(Table).current or ""].action)


class Confirm(Dialog):
    BINDINGS = [key("enter,y", "accept", "yes"), key("n", "dismiss", "no", hint=False)]

    def __init__(self, title: str, explanation: str, accept: Callable[[], object]) -> None:
        super().__init__(title, explanation)
        self._accept = accept

    async def action_accept(self) -> None:
        await self.finish(self._accept)


class Page(Dialog):
    """Something to read."""

    DEFAULT_CLASSES = "long"
    BINDINGS = [key("escape,enter,q,question_mark", "dismiss", "close")]

    def __init__(self, title: str, content: RenderableType) -> None:
        super().__init__(title)
        self._content = content

    def body(self) -> ComposeResult:
        with Scroller():
            yield Paragraph(self._content)


class ConfirmPage(Confirm):
    """A question about something long."""

    DEFAULT_CLASSES = "long"

    def __init__(self, title: str, content: RenderableType, accept: Callable[[], object]) -> None:
        super().__init__(title, "", accept)
        self._content = content

    def body(self) -> ComposeResult:
        with Scroller():
            yield Paragraph(self._content)
