"""The dashboard: mounts the panes and routes messages between them."""

from collections.abc import Callable
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Static

from profiles import store
from tui_app.job_feed import JobFeed
from tui_app.keyboard import KeyboardApp
from tui_app.panes.base import Pane
from tui_app.panes.configure.pane import ConfigurePane
from tui_app.widgets.dialogs import Confirm, Page
from tui_app.widgets.keys import Hints, key
from tui_app.widgets.review import Launched

_FIRST_PROFILE = "tiny-moe"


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
    Toast { width: auto; max-width: 70%; padding: 0 1; margin-top: 0; }
    """
    BINDINGS = [
        key("1", "show('Configure')", "Configure", "Configure pane", hint=False),
        key("2", "show('Jobs')", "Jobs", "Jobs pane", hint=False),
        key("colon", "command_palette", "commands", "Command palette", hint=False),
        key("question_mark", "help", "help", "Help for this pane"),
        key("q", "quit", "quit", "Quit; jobs keep running"),
        key("ctrl+c,ctrl+q", "quit", "quit", hint=False),
    ]

    def __init__(self, profile: Path | None = None) -> None:
        super().__init__()
        self.animation_level = "none"  # every frame crosses an SSH connection
        self._feed = JobFeed()
        first = profile or store.BUNDLED / f"{_FIRST_PROFILE}.toml"
        self._makers: dict[str, Callable[[], Pane]] = {
            "Configure": lambda: ConfigurePane(first),
            "Jobs": self._make_jobs_pane,
        }
        self._panes: dict[str, Pane] = {}  # each is made when it is first shown
        self._tabs, self._running_count = Static(id="tabs"), Static(id="running")

    def compose(self) -> ComposeResult:
        yield Horizontal(self._tabs, self._running_count, id="header")
        yield Hints()

    async def on_mount(self) -> None:
        await self.action_show("Configure")
        self._feed.listeners.append(self._count_running)
        self.call_after_refresh(self.run_worker, self._feed.run)

    async def action_show(self, name: str) -> None:
        main = self.screen_stack[0]
        if name not in self._panes:
            self._panes[name] = self._makers[name]()
            await main.mount(self._panes[name])
        for other, pane in self._panes.items():
            pane.display = other == name
        self._panes[name].enter()
        tabs = (
            Text(f" {number} {title} ", "bold reverse" if title == name else "")
            for number, title in enumerate(self._makers, 1)
        )
        self._tabs.update(Text.assemble(("moetui ", "bold"), *tabs), layout=False)

    async def on_launched(self, message: Launched) -> None:
        self._feed.publish(self._feed.roster.with_job(message.job))
        await self.action_show("Jobs")
        self._panes["Jobs"].reveal(message.job)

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
        count = self._feed.roster.running
        if (text := f"{count} running" if count else "") != self._running_count.content:
            self._running_count.update(text)
