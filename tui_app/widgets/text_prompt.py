"""A prompt for text that may be long, or have several lines."""

from textual.app import ComposeResult
from textual.widgets import TextArea

from tui_app.widgets.dialogs import Prompt
from tui_app.widgets.keys import key


class TextPrompt(Prompt):
    DEFAULT_CSS = "TextPrompt TextArea { height: auto; max-height: 10; }"
    BINDINGS = [key("ctrl+j", "new_line", "new line")]

    def body(self) -> ComposeResult:
        yield TextArea(self._text, compact=True, highlight_cursor_line=False)

    def on_mount(self) -> None:
        area = self.query_one(TextArea)
        if "\n" in self._text:
            area.move_cursor(area.document.end)
        else:
            area.select_all()

    def typed(self) -> str:
        return self.query_one(TextArea).text

    def action_new_line(self) -> None:
        area = self.query_one(TextArea)
        area.replace("\n", *area.selection, maintain_selection_offset=False)
