"""The dashboard: mounts the panes and routes messages between them."""

import asyncio
import gc
import importlib
import signal
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding
from textual.containers import Horizontal
from textual.filter import LineFilter
from textual.widgets import Static

from engines.errors import UserError
from engines.logs.io.text import plain
from profiles.core.profile import kind_of
from tui_app import wording
from tui_app.keyboard import KeyboardApp
from tui_app.panes import CONFIGURE, JOBS, TABS, Tab, tab_for
from tui_app.panes.base import Pane, PaneContext, ProfileWanted
from tui_app.panes.configure.editor import ProfilePage
from tui_app.panes.configure.pane import ConfigurePane
from tui_app.panes.configure.profile_list import FIRST_PROFILE
from tui_app.themes import THEMES
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Confirm, Page, Waiting, carry_out
from tui_app.widgets.keys import Hints, key
from tui_app.widgets.styling import ReadyForGrey

if TYPE_CHECKING:
    from engines.jobs.job import Job
    from tui_app.job_feed import JobFeed
    from tui_app.widgets.review import Launched

_READY_FOR_GREY = ReadyForGrey()
_TABS_WIDTH, _MARKS = 71, {"running": "▶", "queued": "…"}
_SLOW_IMPORTS = (
    "profiles.actions.gate",
    "profiles.core.validation",
    "tui_app.job_feed",
    "tui_app.panes.simulator.estimate_cards",
)


def _palette_actions() -> type:
    from tui_app.help import Actions

    return Actions


def _tab_of(job: "Job") -> Tab:
    kind = job.record.kind if job.record else ""
    return JOBS if kind == "simulation" else tab_for(kind, JOBS)  # run, it is training


def _found(scripts: int, logs: int) -> str:
    places = (
        (scripts, "launch script", "In Configure, press tab, then g"),
        (logs, "log", "Press 2"),
    )
    return "\n".join(
        f"Found {count} {noun}{'s' * (count > 1)} here. {key}."
        for count, noun, key in places
        if count
    )


class Dashboard(KeyboardApp):
    TITLE = "moetui"
    AUTO_FOCUS = None
    COMMANDS = {_palette_actions}
    COMMAND_PALETTE_BINDING = "colon"
    CSS = """
    #header { height: 1; padding: 0 1; background: $panel; }
    #tabs { width: 1fr; text-wrap: nowrap; text-overflow: clip; }
    #running { width: auto; }
    ToastRack { dock: top; align: right top; margin: 1 0 0 0; }
    Toast { width: auto; max-width: 70%; padding: 0 1; margin-top: 0; }
    """
    BINDINGS = [
        *(key(t.key, f"show({t.title!r})", t.title, f"{t.title} pane", hint=False) for t in TABS),
        key("colon", "command_palette", "commands", "Command palette", hint=False),
        key("T", "toggle_dark", "theme", "Switch between the dark and the light theme", hint=False),
        key("question_mark", "help", "help", "Help for this pane"),
        key("q", "quit", "quit", "Quit; jobs keep running"),
        key("ctrl+c,ctrl+q", "quit", "", hint=False),
    ]

    def __init__(
        self,
        profile: Path | None = None,
        *,
        to_import: Path | None = None,
        kind_of_import: str = "",
        watched: "Job | None" = None,
    ) -> None:
        super().__init__()
        self._to_import, self._is_warm = to_import, False
        for theme in THEMES:
            self.register_theme(theme)
        self.stylesheet.set_variables(self.get_css_variables())
        self._is_bare_start = not (profile or to_import or watched)
        self.animation_level = "none"  # every frame crosses an SSH connection
        kind = kind_of(profile) if profile else None
        self._shown = tab_for(kind.name if kind else kind_of_import, CONFIGURE)
        self._watched = watched
        if watched:
            self._shown = _tab_of(watched)
            self._feed.index = self._feed.index.with_job(watched)
        self._configure = ConfigurePane(profile or FIRST_PROFILE)
        self._profiles = self._configure.editor.profiles  # whose drafts every pane shares
        self._panes = {self._shown.title: self._make(self._shown, profile)}  # others when shown
        self._tabs, self._running_count = Static(id="tabs"), Static(id="running")

    def compose(self) -> ComposeResult:
        yield Horizontal(self._tabs, self._running_count, id="header")
        yield self._panes[self._shown.title]
        yield Hints()

    async def on_mount(self) -> None:
        await self._show(self._shown)
        if self._watched:
            self._panes[self._shown.title].reveal(self._watched.id)

    def on_ready(self) -> None:
        if not self.is_headless:  # a plain kill would leave the terminal in our modes
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self.run_worker(self._warm_up())

    async def _warm_up(self) -> None:
        """What the first frame does without. Keys work meanwhile."""
        from tui_app.panes.configure.recovery import recover

        await recover(self, self._profiles.drafts)
        for module in _SLOW_IMPORTS:
            await in_background(partial(importlib.import_module, module))
        self._is_warm = True
        for pane in self._panes.values():
            pane.warmed_up()
        gc.freeze()  # what start-up made stays for good, so no collection need look at it
        gc.enable()
        if self._to_import:
            first = next(iter(self._panes.values()))
            await self.run_action(("", "import", (str(self._to_import),)), first)
        self.run_worker(self._look_around())
        self.run_worker(self._feed.watch())
        await self._feed.run()

    async def _look_around(self) -> None:
        from profiles.actions import nearby

        folder = await in_background(nearby.working_folder)
        if folder is None:
            return
        scripts = await in_background(partial(nearby.scripts, folder))
        self._profiles.offer(scripts)
        self._feed.logs = await in_background(partial(nearby.logs, folder))
        if self._feed.logs:
            self._feed.publish(self._feed.index)
        if self._is_bare_start and (found := _found(len(scripts), len(self._feed.logs))):
            self.notify(found, markup=False, timeout=8)

    @cached_property
    def _feed(self) -> "JobFeed":
        from tui_app.job_feed import JobFeed

        feed = JobFeed()
        feed.listeners.append(self._count_running)
        feed.on_ended = self._announce
        return feed

    async def perform(self, active: ActiveBinding) -> bool:
        node = active.node
        page = next((n for n in node.ancestors_with_self if isinstance(n, ProfilePage)), None)
        if page and node is not page.editor.profiles:
            await page.editor.caught_up()
            try:
                if node in (page, page.editor):  # the others only move
                    page.editor.require_read()
            except UserError as error:
                page.tell(str(error))
                return True
        return await super().perform(active)

    async def action_show(self, title: str) -> None:
        tab = next(tab for tab in TABS if tab.title == title)
        if title in self._panes:
            await self._show(tab)
        else:
            loading = partial(Waiting, f"Loading {title}", tab.load, lambda _: self._show(tab))
            await carry_out(self, loading)

    async def _show(self, shown: Tab) -> None:
        self._shown, title = shown, shown.title
        if title not in self._panes:
            self._panes[title] = self._make(self._shown)
            await self.screen_stack[0].mount(self._panes[title])
            if self._is_warm:
                self._panes[title].warmed_up()
        for other, pane in self._panes.items():
            pane.display = other == title
            if other != title:
                pane.leave()
        self._panes[title].enter()
        tabs = (
            Text(f" {tab.key} {tab.title} ", "bold reverse" if tab is self._shown else "")
            for tab in TABS
        )
        self._tabs.update(Text.assemble(("moetui ", "bold"), *tabs), layout=False)

    async def on_launched(self, message: "Launched") -> None:
        self._feed.publish(self._feed.index.with_job(message.job))
        tab = JOBS if self._shown is JOBS else _tab_of(message.job)
        await self._show(tab)
        self._panes[tab.title].reveal(message.job.id)

    async def on_profile_wanted(self, message: ProfileWanted) -> None:
        tab = tab_for(message.kind, CONFIGURE)
        await self._show(tab)
        self._panes[tab.title].open_profile(message.path)

    async def action_help(self) -> None:
        from tui_app import help

        await self.push_screen(Page("Keys", help.page(self.screen)))

    async def action_quit(self) -> None:
        if unsaved := dict.fromkeys(path.stem for path in self._profiles.unsaved()):
            question = f"Your edits to {', '.join(unsaved)} will be lost. Jobs keep running."
            await self.push_screen(Confirm("Quit without saving?", question, self._discard))
        else:
            self.exit()

    def _discard(self) -> None:
        self._profiles.drafts.discard()
        self.exit()

    def on_unmount(self) -> None:
        self._profiles.drafts.close()

    def get_line_filters(self) -> Sequence[LineFilter]:
        filters = super().get_line_filters()
        if self.no_color:  # after the first, which turns named colours into numbers
            return [*filters[:1], _READY_FOR_GREY, *filters[1:]]
        return filters

    def get_key_display(self, binding: Binding) -> str:
        names = {"enter": "enter", "backspace": "bksp", "ctrl+j": "ctrl+j"}
        return names.get(binding.key) or super().get_key_display(binding)

    def _make(self, tab: Tab, profile: Path | None = None) -> Pane:
        if tab is CONFIGURE:
            return self._configure
        return tab.load()(PaneContext(self._feed, self._profiles), profile)

    def _count_running(self) -> None:
        counts = {state: self._feed.index.count(state) for state in ("running", "queued")}
        text = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        if len(text) > self.size.width - _TABS_WIDTH:
            text = " ".join(f"{_MARKS[state]}{count}" for state, count in counts.items() if count)
        text = text and f"│ {text}"
        if text != self._running_count.content:
            self._running_count.update(text)

    def _announce(self, ended: list["Job"]) -> None:
        self.bell()
        for job in ended[:3]:
            is_bad = job.state in ("failed", "lost")
            message = plain(f"{job.name}: {wording.state(job)}")
            self.notify(message, severity="error" if is_bad else "information", markup=False)
