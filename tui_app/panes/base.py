"""What the dashboard asks of a pane."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from textual.containers import Vertical
from textual.message import Message

from engines.logs.io.text import plain

if TYPE_CHECKING:
    from tui_app.job_feed import JobFeed
    from tui_app.panes.configure.profile_list import ProfileList


@dataclass(frozen=True)
class PaneContext:
    feed: "JobFeed"
    profiles: "ProfileList"  # of the Configure pane, whose drafts every pane shares


@dataclass
class ProfileWanted(Message):
    path: Path
    kind: str


class Pane(Vertical):
    DEFAULT_CSS = """
    Pane .panel {
        border: round $foreground 30%;
        border-title-color: $text-muted;
        border-subtitle-color: $text-muted;
    }
    Pane .panel:focus, Pane .panel:focus-within {
        border: heavy $border;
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

    def open_profile(self, path: Path) -> None:
        """If the pane has profiles."""

    def tell(self, message: str) -> None:
        self.notify(plain(message), markup=False, timeout=3)


class Part(Pane):
    """What several panes are built around. A pane leaves out the keys that it binds itself."""

    def __init__(self, without: Sequence[str] = ()) -> None:
        """`without` names actions."""
        super().__init__()
        self._without = without

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in self._without
