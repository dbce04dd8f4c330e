"""The Jobs pane: every job, of whatever kind."""

from pathlib import Path

from tui_app.panes.base import PaneContext
from tui_app.panes.jobs.page import JobPage
from tui_app.panes.jobs.view import JobView


class JobsPane(JobPage):
    def __init__(self, context: PaneContext, first: Path | None) -> None:
        super().__init__()
        self.view = JobView(self, context.feed)

    def leave(self) -> None:
        self.view.feed.focus = None
