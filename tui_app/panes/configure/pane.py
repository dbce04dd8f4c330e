"""The Configure pane's keys."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from textual import on
from textual.binding import Binding
from textual.widgets import Input

from engines.errors import UserError
from profiles.document.values import Key, dotted, parse_key
from tui_app import wording
from tui_app.panes.configure.editing import Editor
from tui_app.panes.configure.filing import Filing
from tui_app.panes.configure.profile_list import title_of
from tui_app.panes.configure.view import ProfileView
from tui_app.widgets import clipboard
from tui_app.widgets.dialogs import Choice, Choose
from tui_app.widgets.keys import key


class ConfigurePane(ProfileView):
    BINDINGS = [
        Binding("enter", "enter", "edit", tooltip="Edit the field", priority=True),
        key("s", "file('save')", "save", "Save the profile"),
        key("r", "run(False)", "run", "Run the profile, after showing its script"),
        key(
            "i", "import", "import", "Import a script, a Megatron log or a Hugging Face config.json"
        ),
        key("p", "turn_preview", "pictures", "Show the next picture of the layout, or the script"),
        key("slash", "search", "find", "Find a field by its name or help"),
        key("f", "fix", "fix", "Apply the fix that the finding offers", hint=False),
        key("e", "next_finding", "finding", "Go to the next finding", hint=False),
        key("b", "recolour", "groups", "Mark the ranks by the next kind of group", hint=False),
        key("a", "add", "add", "Add a flag or an environment variable"),
        key("u", "undo", "undo", "Undo the last edit"),
        key("R", "run(True)", "rehearse", "Rehearse: train a shrunken copy for a few steps"),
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

    def warmed_up(self) -> None:
        super().warmed_up()
        self._ask_for_arguments()

    def _ask_for_arguments(self) -> None:
        with suppress(UserError):
            is_new = self.display and self.profiles.draft.is_for_a_script
            if is_new and (question := self._editor().ask_for_arguments()):
                self.app.push_screen(question)

    @on(Input.Changed)
    def _filter(self) -> None:
        if self.table.search != self._search.value:
            self.table.search = self._search.value
            self.table.redraw()
            self.table.select_best_match()
            self._label()

    async def action_enter(self) -> None:
        if self.screen.focused is not self.table:
            self._filter()
            self.screen.set_focus(self.table)
            self._search.display, self._search.can_focus = bool(self._search.value), False
        elif field := self.table.field:
            await self._editor().edit(field)

    async def action_add(self) -> None:
        await self._editor().add()

    async def action_file(self, what: str) -> None:
        await getattr(Filing(self.app, self.profiles, self._filed), what)()

    async def action_import(self, path: str = "") -> None:
        from tui_app.panes.configure.importing import Importer

        await Importer(self.app, self._imported).ask(path)

    def action_fix(self) -> None:
        if not (self._finding and (fix := self._finding.fix)):
            raise UserError(
                "this finding offers no fix" if self._finding else "there is nothing to fix"
            )
        self.profiles.draft.apply(fix)
        self._present()
        self.table.select(next((key for key in fix if fix[key]), self.table.current))
        self.tell(f"Fixed: {wording.fix(fix)}. u undoes it.")

    def action_next_finding(self) -> None:
        if self._finding is None:
            raise UserError("there are no findings")
        following = self._found[(self._found.index(self._finding) + 1) % len(self._found)]
        self._show_finding(following)
        if following.keys:
            self._edited(parse_key(following.keys[0]), redraw=False)

    def action_turn_preview(self) -> None:
        self._preview.turn()
        self._open_preview()

    def action_recolour(self) -> None:
        self._preview.recolour(is_on_screen=self.has_class("wide") or self._preview.is_chosen)
        self._open_preview()

    def _open_preview(self) -> None:
        self.set_class(self._preview.is_chosen, "previewing")
        if self._preview.has_focus and not (self._preview.is_chosen or self.has_class("wide")):
            self.screen.set_focus(self.table)

    async def action_run(self, rehearse: bool) -> None:
        from engines.jobs.slurm import client
        from profiles.actions import gate
        from tui_app.widgets.review import Review

        path = self.profiles.path
        self._catch_up()
        if self.profiles.path != path:
            raise UserError(f"{path} was moved or deleted elsewhere")
        draft = self.profiles.draft
        title = f"{'Rehearse' if rehearse else 'Run'} {title_of(draft.path)}"

        def review(on_slurm: bool = False) -> Review:
            rehearsal = partial(gate.prepare_rehearsal, on_slurm=on_slurm)
            prepare = rehearsal if rehearse else gate.prepare
            return Review(title, lambda: prepare(draft.resolved()))

        if rehearse and client.is_login_node():
            places = [Choice("Through Slurm", partial(review, True)), Choice("Here", review)]
            await self.app.push_screen(Choose(title, "This is a login node.", places))
        else:
            await self.app.push_screen(review())

    def action_unset(self) -> None:
        if field := self.table.field:
            self.profiles.draft.unset(field.key)
            self._present()

    def action_undo(self) -> None:
        keys = self.profiles.draft.undo()
        self._present()
        self.table.select(dotted(keys[0]) if keys else None)

    def action_toggle_all(self) -> None:
        self.table.shows_all = not self.table.shows_all
        self._present()

    def action_search(self) -> None:
        self._search.display = self._search.can_focus = True
        self._search.value = ""
        self.screen.set_focus(self._search)

    def action_end_search(self) -> None:
        self._search.display = False
        self._search.value = self.table.search = ""
        self.screen.set_focus(self.table)
        self._present()

    def action_step(self, direction: int) -> None:
        self.table.action_move(direction)

    def action_copy(self) -> None:
        clipboard.copy(self.app, self.profiles.draft.resolved().script(), "the script")

    def _editor(self) -> Editor:
        return Editor(self.app, self.profiles.draft, self._edited)

    def _imported(self, path: Path) -> None:
        self.profiles.open(path)
        self._present()

    def _edited(self, key: Key, *, redraw: bool = True) -> None:
        if redraw:
            self._present()
        self.table.select(dotted(key))
        if self.table.search and self.table.current != dotted(key):
            self.action_end_search()
            self.table.select(dotted(key))

    def _filed(self, message: str) -> None:
        self._present()
        self.tell(message)
