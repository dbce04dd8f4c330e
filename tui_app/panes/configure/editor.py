"""The keys that edit, file and run a profile, in every pane that has profiles."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from engines.errors import UserError
from profiles.core.profile import Profile
from profiles.document import store
from profiles.document.values import dotted, parse_key
from tui_app import wording
from tui_app.panes.base import Pane
from tui_app.panes.configure.editing import FieldDialogs
from tui_app.panes.configure.filing import Filing
from tui_app.panes.configure.profile_list import title_of
from tui_app.panes.configure.view import ProfileView
from tui_app.widgets import clipboard
from tui_app.widgets.dialogs import Waiting, carry_out
from tui_app.widgets.keys import key


class ProfileEditor(ProfileView):
    BINDINGS = [
        Binding("enter", "enter", "edit", tooltip="Edit the field", priority=True),
        key("s", "file('save')", "save", "Save the profile"),
        key("r", "run", "run", "Run the profile, after showing its script", first=True),
        key(
            "i", "import", "import", "Import a script, a Megatron log or a Hugging Face config.json"
        ),
        key("slash", "search", "find", "Find a field by its name or help"),
        key("f", "fix", "fix", "Apply the fix that the finding offers", hint=False),
        key("e", "next_finding", "finding", "Go to the next finding", hint=False),
        key("a", "add", "add", "Add a flag or an environment variable"),
        key("M", "grid", "grid", "Run a grid: a group of runs that differ in a few settings"),
        key("u", "undo", "undo", "Undo the last edit"),
        key("A", "file('new')", "create", "Create a profile"),
        key("v", "toggle_all", "all flags", "Show every flag, or only those that are set"),
        key("backspace,delete", "unset", "unset", "Unset the field"),
        key("o", "file('open')", "open", "Open a profile or a script from any path"),
        key("d", "file('duplicate')", "duplicate", "Duplicate the profile"),
        key("m", "file('rename')", "rename", "Rename the profile"),
        key("D", "file('delete')", "delete", "Delete the profile"),
        key("W", "file('write_back')", "write", "Write the edits into the script", hint=False),
        key("y", "copy", "copy", "Copy the profile's script", hint=False),
        key("n", "step(1)", "next", hint=False),
        key("N", "step(-1)", "previous", hint=False),
        key("escape", "end_search", "back", hint=False),
    ]

    @on(Input.Changed, "#search")
    def _filter(self) -> None:
        search = self.screen.focused
        if isinstance(search, Input) and self.table.search != search.value:
            self.table.search = search.value
            self.table.redraw()
            self.table.select_best_match()
            self._label()

    async def action_enter(self) -> None:
        if self.screen.focused is not self.table:
            self._filter()
            self.screen.set_focus(self.table)
            for search in self.query("#search").results(Input):
                search.display, search.can_focus = bool(search.value), False
        elif field := self.table.field:
            await self.dialogs.edit(field)

    async def action_add(self) -> None:
        await self.dialogs.add()

    async def action_file(self, what: str) -> None:
        await carry_out(self.app, getattr(Filing(self.profiles, self._filed), what))

    async def action_import(self, path: str = "") -> None:
        from tui_app.panes.configure.importing import Importer

        await Importer(self.app, self.open).ask(path)

    def action_fix(self) -> None:
        if not (self.verdict.findings and self.finding):
            raise UserError("there is nothing to fix")
        if not (fix := self.finding.fix):
            raise UserError("this finding offers no fix")
        self.profiles.draft.apply(fix)
        self.edited(next((parse_key(key) for key in fix if fix[key]), None))
        self.tell(f"Fixed: {wording.fix(fix)}. u undoes it.")

    def action_next_finding(self) -> None:
        found = self.verdict.findings
        if self.finding is None:
            raise UserError("there are no findings")
        following = found[(found.index(self.finding) + 1) % len(found)]
        self.show_finding(following)
        if following.keys:
            self.select(parse_key(following.keys[0]))

    async def action_run(self) -> None:
        from profiles.actions import gate
        from tui_app.widgets.review import Review

        title = f"Run {title_of(self.profiles.path)}"
        await self.with_profile(lambda profile: Review(title, partial(gate.prepare, profile)))

    async def action_grid(self) -> None:
        from tui_app.widgets import grid_review

        title, field = f"Grid of {title_of(self.profiles.path)}", self.table.field
        start = f"{dotted(field.key)}=" if field else ""
        await self.with_profile(lambda profile: grid_review.ask(title, profile, start))

    async def with_profile(self, then: Callable[[Profile], object]) -> None:
        """As it and its parents are on disk now, with the edits. `then` may return a dialog."""
        copy = self.profiles.draft.copy()

        def read() -> Profile:
            if not (copy.is_changed or store.exists(copy.path)):
                raise UserError(f"{copy.path} was moved or deleted elsewhere")
            copy.refresh()
            return copy.resolved()

        self.profiles.rescan()
        self.look_again()
        await carry_out(self.app, lambda: Waiting(f"Reading {copy.path}", read, then))

    def action_unset(self) -> None:
        if field := self.table.field:
            self.profiles.draft.unset(field.key)
            self.edited()

    def action_undo(self) -> None:
        self.edited(next(iter(self.profiles.draft.undo()), None))

    def action_toggle_all(self) -> None:
        self.table.shows_all = not self.table.shows_all
        self.table.redraw()
        self._label()

    async def action_search(self) -> None:
        await self.query("#search").remove()
        search = Input(id="search", placeholder="find a field", compact=True)
        await self._frame.mount(search, before=0)
        self.screen.set_focus(search)
        self._filter()

    def action_step(self, direction: int) -> None:
        self.table.action_move(direction)

    async def action_copy(self) -> None:
        copy = partial(clipboard.copy, self.app, what="the script")
        await self.with_profile(lambda profile: Waiting("Planning", profile.script, copy))

    @property
    def dialogs(self) -> FieldDialogs:
        return FieldDialogs(self.app, self.profiles.draft, self.edited)

    def open(self, path: Path) -> None:
        self.profiles.open(path)
        self.look_again()

    def _filed(self, message: str) -> None:
        self.look_again()
        self.tell(message)


class ProfilePage(Pane):
    """A pane, or a page of one, around an editor."""

    editor: ProfileEditor

    def compose(self) -> ComposeResult:
        yield self.editor

    def enter(self) -> None:
        self.editor.enter()

    def warmed_up(self) -> None:
        self.editor.warmed_up()

    def open_profile(self, path: Path) -> None:
        self.editor.open(path)

    async def action_import(self, path: str = "") -> None:
        await self.editor.action_import(path)
