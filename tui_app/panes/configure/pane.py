"""Lays out the Configure pane and routes its keys."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Static

from engines.errors import UserError
from engines.findings import Finding
from profiles.actions.draft import Draft
from profiles.core.profile import Profile
from profiles.document import store
from profiles.document.values import Key, dotted, parse_key
from tui_app import wording
from tui_app.panes.base import Pane
from tui_app.panes.configure import summary
from tui_app.panes.configure.editing import Editor, describe
from tui_app.panes.configure.filing import Filing
from tui_app.panes.configure.preview import Preview
from tui_app.panes.configure.profile_list import ProfileList, title_of
from tui_app.widgets import clipboard
from tui_app.widgets.dialogs import Choice, Choose
from tui_app.widgets.field_table import FieldTable
from tui_app.widgets.keys import key
from tui_app.widgets.text import literal, one_line

_WIDE = 130  # columns from which the preview is beside the fields
_QUIET_S = 0.2  # after an edit, in case another follows
_NARROW = 60  # columns below which the list folds away unless it has the focus


class ConfigurePane(Pane):
    DEFAULT_CSS = """
    ConfigurePane ProfileList { width: 22%; min-width: 18; max-width: 26; height: 100%; }
    ConfigurePane.narrow ProfileList:blur { min-width: 0; width: 2; }
    ConfigurePane #fields { width: 1fr; }
    ConfigurePane FieldTable { height: 1fr; }
    ConfigurePane #search, ConfigurePane #broken { display: none; }
    ConfigurePane #broken { padding: 1 2; }
    ConfigurePane #top { height: 1fr; }
    ConfigurePane Preview { height: 55%; padding: 0 1; display: none; }
    ConfigurePane.previewing Preview { display: block; }
    ConfigurePane.wide #body { layout: horizontal; }
    ConfigurePane.wide Preview { display: block; width: 45%; height: 100%; }
    ConfigurePane.previewing #about { height: 1; }
    ConfigurePane.wide #about { height: 2; }
    ConfigurePane #about { height: 2; padding: 0 1; }
    ConfigurePane #layout, ConfigurePane #fit {
        height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis;
    }
    ConfigurePane #findings { height: auto; max-height: 5; padding: 0 1; display: none; }
    """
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

    def __init__(self, first: Path, table: FieldTable | None = None) -> None:
        super().__init__()
        self.profiles, self.table = ProfileList(first), table or FieldTable()
        self._search = Input(id="search", placeholder="find a field", compact=True)
        self._about, self._findings = Static(id="about"), Static(id="findings")
        self._broken, self._preview = Static(id="broken"), Preview()
        self._found: list[Finding] = []
        self._finding: Finding | None = None  # the one on show
        self._layout_line, self._fit_line = Static(id="layout"), Static(id="fit")
        self._frame = Vertical(self._search, self._broken, self.table, id="fields", classes="panel")
        self._is_checking = False
        self.table.on_move = self._follow_cursor

    def compose(self) -> ComposeResult:
        top = Horizontal(self.profiles, self._frame, id="top")
        yield Vertical(top, self._preview, id="body")
        yield from (self._layout_line, self._fit_line)
        yield self._findings
        yield self._about
        self.on_resize()

    def on_mount(self) -> None:
        self.profiles.rescan()
        self.profiles.on_move = self._catch_up

    def warmed_up(self) -> None:
        self._is_checking = True
        self._present()
        self._ask_for_arguments()

    def _ask_for_arguments(self) -> None:
        with suppress(UserError):
            is_new = self.display and self.profiles.draft.is_for_a_script
            if is_new and (question := self._editor().ask_for_arguments()):
                self.app.push_screen(question)

    def on_resize(self) -> None:
        self.set_class(self.app.size.width >= _WIDE, "wide")
        self.set_class(self.app.size.width < _NARROW, "narrow")

    def enter(self) -> None:
        self.profiles.rescan()
        self._catch_up()
        self.screen.set_focus(self.table)

    def unsaved(self) -> list[str]:
        return [path.stem for path in self.profiles.unsaved()]

    def _follow_cursor(self) -> None:
        about_it = [found for found in self._found if self.table.current in found.keys]
        if about_it and self._finding not in about_it:
            self._show_finding(about_it[0])
        field, place = self.table.field, self.table.place
        name = Text.assemble(one_line(field.name, "bold"), "  ") if field else Text()
        text = Text.assemble(
            name, one_line(f"{place}  " if place else "", "dim"), describe(field) if field else ""
        )
        self._about.update(text, layout=False)

    def _show_finding(self, finding: Finding | None) -> None:
        self._finding = finding
        self._findings.display = finding is not None
        if finding:
            mask = self.profiles.draft.profile.shown.masker()
            self._findings.update(summary.finding(self._found, finding, mask))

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

    def _catch_up(self) -> None:
        """Show the selected profile as it is on disk, unless it has been edited here."""
        try:
            self.profiles.refresh_draft()
        except UserError:
            self.profiles.forget(self.profiles.path)
        self._present()

    def _present(self) -> None:
        draft: Draft | None = None
        try:
            draft = self.profiles.draft
        except UserError as error:
            self._broken.update(
                literal(f"✗ {error}\n\nThe file is untouched. Mend it, and select it again.")
            )
        self._broken.display = draft is None
        checked = draft if self._is_checking else None
        self._found = checked.findings if checked else []
        self._show_finding(next(iter(self._found), None))
        run = checked.run if checked else None
        headline = self.headline(checked) if checked else ""
        self._layout_line.update(headline, layout=run is None)
        self._show_estimate(checked if run else None)
        self._preview.present(checked.profile if checked else None, run)
        shown = checked.profile.shown if checked else draft.profile if draft else None
        self.table.present(shown, self._found)
        self.profiles.redraw()
        self._label()
        self._follow_cursor()
        self.workers.cancel_group(self, "edits")
        if checked and checked.profile.is_a_scripts:
            self._make_edits(checked.profile)

    @work(group="edits")
    async def _make_edits(self, profile: Profile) -> None:
        """The verdict has no need of the patches, which take several readings of the script."""
        from engines.shell.editing.applying import CannotHold
        from profiles.kinds.script import checking, writing

        await asyncio.sleep(_QUIET_S)
        try:
            diff = await asyncio.to_thread(lambda: writing.diff(profile.spec()))
        except CannotHold as refusal:
            self._preview.show_edits(f"✗ {refusal}")
            if (finding := checking.of_refusal(refusal)) not in self._found:
                self._found = [finding, *self._found]
                self._show_finding(finding)
                self.table.present(profile.shown, self._found)
        except UserError:
            self._preview.show_edits("")  # the findings say why there are none
        else:
            self._preview.show_edits(diff or "None: the script runs as it is.")

    def _show_estimate(self, training: Draft | None) -> None:
        self._fit_line.display = training is not None
        self._fit_line.update(summary.fit(training.profile) if training else "", layout=False)

    def headline(self, draft: Draft) -> Text:
        if draft.run:
            return summary.layout(draft.run, self._found)
        with suppress(UserError):
            return one_line(draft.profile.kind.hooks.summary(draft.profile.spec()))
        return Text()

    def _label(self) -> None:
        path, table = self.profiles.path, self.table
        state = " * unsaved" if path in self.profiles.unsaved() else ""
        state += " (read-only)" if store.is_bundled(path) else ""
        self._frame.border_title = one_line(title_of(path) + state)
        if table.search:
            self._frame.border_subtitle = f"{table.field_count} found · esc clears"
        else:
            self._frame.border_subtitle = "all flags" if table.shows_all else "v shows unset flags"
