"""The dashboard: mounts the panes and routes messages between them."""

import asyncio
import gc
import importlib
import signal
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Static

from engines.logs.text import plain
from profiles import store
from tui_app import wording
from tui_app.keyboard import KeyboardApp
from tui_app.panes.base import Pane
from tui_app.panes.configure.pane import ConfigurePane
from tui_app.widgets.dialogs import Confirm, Page
from tui_app.widgets.keys import Hints, key

if TYPE_CHECKING:
    from engines.jobs.job import Job
    from tui_app.job_feed import JobFeed
    from tui_app.widgets.review import Launched

_FIRST_PROFILE = "tiny-moe"
_SLOW_IMPORTS = ("profiles.actions", "profiles.validation", "tui_app.job_feed")


def _palette_actions() -> type:
    from tui_app.help import Actions

    return Actions


class Dashboard(KeyboardApp):
    TITLE = "moetui"
    AUTO_FOCUS = None
    COMMANDS = {_palette_actions}
    COMMAND_PALETTE_BINDING = "colon"
    CSS = """
    #header { height: 1; padding: 0 1; background: $panel; }
    #tabs { width: 1fr; }
    #running { width: auto; }
    ToastRack { dock: top; align: right top; margin: 0; }
    Toast { width: auto; max-width: 70%; padding: 0 1; margin-top: 0; }
    """
    BINDINGS = [
        key("1", "show('Configure')", "Configure", "Configure pane", hint=False),
        key("2", "show('Jobs')", "Jobs", "Jobs pane", hint=False),
        key("colon", "command_palette", "commands", "Command palette", hint=False),
        key("question_mark", "help", "help", "Help for this pane"),
        key("q", "quit", "quit", "Quit; jobs keep running"),
        key("ctrl+c,ctrl+q", "quit", "", hint=False),
    ]

    def __init__(
        self,
        profile: Path | None = None,
        *,
        to_import: Path | None = None,
        watched: "Job | None" = None,
    ) -> None:
        super().__init__()
        self._to_import, self._is_warm = to_import, False
        self.animation_level = "none"  # every frame crosses an SSH connection
        first = profile or store.BUNDLED / f"{_FIRST_PROFILE}.toml"
        self._makers: dict[str, Callable[[], Pane]] = {
            "Configure": lambda: ConfigurePane(first),
            "Jobs": self._make_jobs_pane,
        }
        self._watched, self._first_pane = watched, "Jobs" if watched else "Configure"
        if watched:
            self._feed.roster = self._feed.roster.with_job(watched)
        self._panes = {self._first_pane: self._makers[self._first_pane]()}  # others when shown
        self._tabs, self._running_count = Static(id="tabs"), Static(id="running")

    def compose(self) -> ComposeResult:
        yield Horizontal(self._tabs, self._running_count, id="header")
        yield self._panes[self._first_pane]
        yield Hints()

    async def on_mount(self) -> None:
        await self.action_show(self._first_pane)
        if self._watched:
            self._panes["Jobs"].reveal(self._watched.id)

    def on_ready(self) -> None:
        if not self.is_headless:  # a plain kill would leave the terminal in our modes
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self.run_worker(self._warm_up())

    async def _warm_up(self) -> None:
        """What the first frame does without. Keys work meanwhile."""
        for module in _SLOW_IMPORTS:
            await asyncio.to_thread(importlib.import_module, module)
        self._is_warm = True
        for pane in self._panes.values():
            pane.warmed_up()
        gc.freeze()  # what start-up made stays for good, so no collection need look at it
        gc.enable()
        if self._to_import:
            await self.run_action(("", "import", (str(self._to_import),)), self._panes["Configure"])
        await self._feed.run()

    @cached_property
    def _feed(self) -> "JobFeed":
        from tui_app.job_feed import JobFeed

        feed = JobFeed()
        feed.listeners.append(self._count_running)
        feed.on_ended = self._announce
        return feed

    async def action_show(self, name: str) -> None:
        main = self.screen_stack[0]
        if name not in self._panes:
            self._panes[name] = self._makers[name]()
            await main.mount(self._panes[name])
            if self._is_warm:
                self._panes[name].warmed_up()
        for other, pane in self._panes.items():
            pane.display = other == name
        self._panes[name].enter()
        tabs = (
            Text(f" {number} {title} ", "bold reverse" if title == name else "")
            for number, title in enumerate(self._makers, 1)
        )
        self._tabs.update(Text.assemble(("moetui ", "bold"), *tabs), layout=False)

    async def on_launched(self, message: "Launched") -> None:
        self._feed.publish(self._feed.roster.with_job(message.job))
        await self.action_show("Jobs")
        self._panes["Jobs"].reveal(message.job.id)

    async def action_help(self) -> None:
        from tui_app import help

        await self.push_screen(Page("Keys", help.page(self.screen)))

    async def action_quit(self) -> None:
        if unsaved := [name for pane in self._panes.values() for name in pane.unsaved()]:
            question = f"Your edits to {', '.join(unsaved)} will be lost. Jobs keep running."
            await self.push_screen(Confirm("Quit without saving?", question, self.exit))
        else:
            self.exit()

    def get_key_display(self, binding: Binding) -> str:
        names = {"enter": "enter", "backspace": "bksp", "ctrl+j": "ctrl+j"}
        return names.get(binding.key) or super().get_key_display(binding)

    def _make_jobs_pane(self) -> Pane:
        from tui_app.panes.jobs.pane import JobsPane

        return JobsPane(self._feed)

    def _count_running(self) -> None:
        counts = {state: self._feed.roster.count(state) for state in ("running", "queued")}
        text = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        if text != self._running_count.content:
            self._running_count.update(text)

    def _announce(self, ended: list["Job"]) -> None:
        self.bell()
        for job in ended[:3]:
            is_bad = job.state in ("failed", "lost")
            message = plain(f"{job.name}: {wording.state(job)}")
            self.notify(message, severity="error" if is_bad else "information", markup=False)
