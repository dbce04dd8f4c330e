"""The line that a search is typed into. It covers the key hints, and leaves the log in sight."""

from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from engines.logs.view.searching.query import Query


class SearchLine(ModalScreen[None]):
    """Being modal, it keeps what is typed from the keys of the pane beneath."""

    DEFAULT_CSS = """
    SearchLine { background: transparent; }
    SearchLine Horizontal { dock: bottom; height: 1; padding: 0 1; background: $panel; }
    SearchLine Static { width: auto; }
    SearchLine Input, SearchLine Input:focus {
        width: 1fr; margin: 0 1; background: $panel; background-tint: transparent;
    }
    """
    BINDINGS = [
        Binding("enter", "accept", priority=True),
        Binding("escape,ctrl+c", "cancel", priority=True),
        Binding("tab,ctrl+r", "toggle_regex", priority=True),
        Binding("up", "step(True)", priority=True),
        Binding("down", "step(False)", priority=True),
    ]

    def __init__(
        self,
        is_regex: bool,
        *,
        changed: Callable[[Query], None],
        step: Callable[[bool], None],
        cancelled: Callable[[], None],
    ) -> None:
        super().__init__()
        self._query = Query("", is_regex)
        self._changed, self._step, self._cancelled = changed, step, cancelled
        self._mode, self._entry, self._keys = Static(), Input(compact=True), Static()

    def compose(self) -> ComposeResult:
        yield Horizontal(self._mode, self._entry, self._keys)

    def on_mount(self) -> None:
        self.set_focus(self._entry)  # at once: the next key may already be waiting
        self._show_mode()

    def on_input_changed(self) -> None:
        if self.is_current:
            self._tell(self._query.is_regex)

    def action_accept(self) -> None:
        self._tell(self._query.is_regex)
        self.dismiss()

    def action_cancel(self) -> None:
        self._cancelled()
        self.dismiss()

    def action_toggle_regex(self) -> None:
        self._tell(not self._query.is_regex)
        self._show_mode()

    def action_step(self, backwards: bool) -> None:
        self._tell(self._query.is_regex)
        self._step(backwards)

    def _tell(self, is_regex: bool) -> None:
        if (query := Query(self._entry.value, is_regex)) != self._query:
            self._query = query
            self._changed(query)

    def _show_mode(self) -> None:
        mode, other = ("regex", "text") if self._query.is_regex else ("text", "regex")
        self._mode.update(Text(f"Find {mode}:", "bold"))
        keys = {"tab": other, "↑↓": "match", "enter": "keep", "esc": "cancel"}
        hints = (Text.assemble((key, "bold"), (f" {label}", "dim")) for key, label in keys.items())
        self._keys.update(Text("  ").join(hints))
