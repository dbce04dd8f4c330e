"""What the dashboard asks of a pane."""

from textual.containers import Vertical

from engines.logs.io.text import plain


class Pane(Vertical):
    DEFAULT_CSS = """
    Pane .panel {
        border: round $foreground 30%;
        border-title-color: $text-muted;
        border-subtitle-color: $text-muted;
    }
    Pane .panel:focus, Pane .panel:focus-within {
        border: heavy $primary;
        border-title-color: $foreground;
        border-title-style: bold;
    }
    """

    def enter(self) -> None:
        """The pane has been brought to the front: take the focus, and catch up."""

    def leave(self) -> None:
        """Another pane has been brought to the front."""

    def warmed_up(self) -> None:
        """The slow imports, which the first frame does without, are done."""

    def reveal(self, job_id: str) -> None:
        """Show a job that has just been launched."""

    def unsaved(self) -> list[str]:
        return []

    def tell(self, message: str) -> None:
        self.notify(plain(message), markup=False, timeout=3)
