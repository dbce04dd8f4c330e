"""Small questions. Escape always backs out, and does nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import isawaitable

from rich.console import RenderableType
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from engines.errors import UserError
from tui_app.widgets.keys import Hints, Scroller, key
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal, one_line


class Dialog(ModalScreen[object]):
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 60%; }
    Dialog > Vertical {
        width: 76; max-width: 100%; height: auto; max-height: 100%;
        border: round $accent; border-title-style: bold; background: $background; padding: 0 1;
    }
    Dialog.tall > Vertical { width: 110; height: 100%; }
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
        with Vertical() as frame:
            frame.border_title = one_line(self._heading)
            if self._explanation:
                yield Static(literal(self._explanation))
            yield from self.body()
            yield Static(id="problem")
            yield Hints()

    def body(self) -> ComposeResult:
        yield from ()

    def on_mount(self) -> None:
        # At once, and not when first drawn: the next key may already be waiting.
        self.set_focus(next(iter(self.query("Input, TextArea, Table, Scroller")), None))

    def complain(self, message: str) -> None:
        problem = self.query_one("#problem", Static)
        problem.update(literal(f"✗ {message}"))
        problem.display = True

    async def finish(self, action: Callable[[], object]) -> None:
        """Do it and close. If it is refused, stay open with the reason: no input is lost.

        To lead to another dialog, `action` returns it. One that it pushed would be the one closed.
        """
        try:
            follow_up = action()
        except UserError as error:
            self.complain(str(error))
            return
        self.dismiss()
        if isinstance(follow_up, Dialog):
            await self.app.push_screen(follow_up)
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

    DEFAULT_CLASSES = "tall"
    BINDINGS = [key("escape,enter,q,question_mark", "dismiss", "close")]

    def __init__(self, title: str, content: RenderableType) -> None:
        super().__init__(title)
        self._content = content

    def body(self) -> ComposeResult:
        with Scroller():
            yield Static(self._content)


class ConfirmPage(Confirm):
    """A question about something long."""

    DEFAULT_CLASSES = "tall"

    def __init__(self, title: str, content: RenderableType, accept: Callable[[], object]) -> None:
        super().__init__(title, "", accept)
        self._content = content

    def body(self) -> ComposeResult:
        with Scroller():
            yield Static(self._content)
