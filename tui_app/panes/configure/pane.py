"""Lays out the Configure pane and routes its keys."""

from contextlib import suppress
from pathlib import Path

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Static

from engines.errors import UserError
from engines.findings import Finding
from engines.masking import Masker
from profiles import store
from profiles.draft import Draft
from profiles.values import Key, dotted
from tui_app.panes.base import Pane
from tui_app.panes.configure.editing import Editor, describe
from tui_app.panes.configure.filing import Filing
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.widgets import clipboard
from tui_app.widgets.field_table import FieldTable
from tui_app.widgets.keys import Scroller, key
from tui_app.widgets.text import findings_text, literal, one_line

_WIDE = 130  # columns from which the script is shown beside the fields
_FINDINGS_SHOWN = 2
_NARROW = 60  # columns below which the list folds away unless it has the focus


class ConfigurePane(Pane):
    DEFAULT_CSS = """
    ConfigurePane ProfileList { width: 22%; min-width: 18; max-width: 26; height: 100%; }
    ConfigurePane.narrow ProfileList:blur { min-width: 0; width: 2; }
    ConfigurePane #fields { width: 1fr; }
    ConfigurePane FieldTable { height: 1fr; }
    ConfigurePane #search, ConfigurePane #broken { display: none; }
    ConfigurePane #broken { padding: 1 2; }
    ConfigurePane #script { width: 40%; padding-left: 1; display: none; }
    ConfigurePane.wide #script { display: block; }
    ConfigurePane #about { height: 2; padding: 0 1; }
    ConfigurePane #findings { height: auto; max-height: 5; padding: 0 1; display: none; }
    """
    BINDINGS = [
        Binding("enter", "enter", "edit", tooltip="Edit the field", priority=True),
        key("s", "file('save')", "save", "Save the profile"),
        key("r", "run", "run", "Run the profile, after showing its script"),
        key("slash", "search", "find", "Find a field by its name or help"),
        key("a", "add", "add", "Add a flag or an environment variable"),
        key("u", "undo", "undo", "Undo the last edit"),
        key("c", "file('new')", "create", "Create a profile"),
        key("v", "toggle_all", "all flags", "Show every flag, or only those that are set"),
        key("backspace,delete", "unset", "unset", "Unset the field"),
        key("o", "file('open')", "open", "Open a profile from any path"),
        key("d", "file('duplicate')", "duplicate", "Duplicate the profile"),
        key("m", "file('rename')", "rename", "Rename the profile"),
        key("D", "file('delete')", "delete", "Delete the profile"),
        key("y", "copy", "copy", "Copy the profile's script", hint=False),
        key("n", "step(1)", "next", hint=False),
        key("N", "step(-1)", "previous", hint=False),
        key("escape", "end_search", "back", hint=False),
    ]

    def __init__(self, first: Path) -> None:
        super().__init__()
        self.profiles, self.table = ProfileList(first), FieldTable()
        self._search = Input(id="search", placeholder="find a field", compact=True)
        self._about, self._findings = Static(id="about"), Static(id="findings")
        self._broken, self._script = Static(id="broken"), Static()
        self._frame = Vertical(self._search, self._broken, self.table, id="fields", classes="panel")
        self._is_checking = False
        self.table.on_move = self._describe_field

    def compose(self) -> ComposeResult:
        script = Scroller(self._script, id="script", classes="panel")
        script.border_title = "Script"
        yield Horizontal(self.profiles, self._frame, script)
        yield self._findings
        yield self._about
        self.on_resize()

    def on_mount(self) -> None:
        self.profiles.rescan()
        self.profiles.on_move = self._catch_up

    def warmed_up(self) -> None:
        self._is_checking = True
        self._present()

    def on_resize(self) -> None:
        self.set_class(self.app.size.width >= _WIDE, "wide")
        self.set_class(self.app.size.width < _NARROW, "narrow")

    def enter(self) -> None:
        self.profiles.rescan()
        self._catch_up()
        self.screen.set_focus(self.table)

    def unsaved(self) -> list[str]:
        return [path.stem for path in self.profiles.unsaved()]

    def _describe_field(self) -> None:
        field = self.table.field
        text = Text.assemble(one_line(field.name, "bold"), "  ", describe(field)) if field else ""
        self._about.update(text, layout=False)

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

    async def action_run(self) -> None:
        from tui_app.widgets.review import Review

        path = self.profiles.path
        self._catch_up()
        if self.profiles.path != path:
            raise UserError(f"{path} was moved or deleted elsewhere")
        draft = self.profiles.draft
        await self.app.push_screen(Review(draft.path.stem, draft.resolved))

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

    def _edited(self, key: Key) -> None:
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
        findings = draft.findings if draft and self._is_checking else []
        self._findings.display = bool(findings)
        self._script.update("")
        if draft:
            mask = draft.profile.masker()
            self.table.present(draft.profile, findings)
            self._findings.update(_summary(findings, mask))
            with suppress(UserError):  # the findings say why there is none
                script = draft.profile.script() if self._is_checking else ""
                self._script.update(literal(mask(script)))
        else:
            self.table.present(None)
        self.profiles.redraw()
        self._label()
        self._describe_field()

    def _label(self) -> None:
        path, table = self.profiles.path, self.table
        state = " * unsaved" if path in self.profiles.unsaved() else ""
        state += " (read-only)" if store.is_bundled(path) else ""
        self._frame.border_title = one_line(path.stem + state)
        if table.search:
            self._frame.border_subtitle = f"{table.field_count} found · esc clears"
        else:
            self._frame.border_subtitle = "all flags" if table.shows_all else "v shows unset flags"


def _summary(findings: list[Finding], mask: Masker) -> Text:
    text = findings_text(findings[:_FINDINGS_SHOWN], mask)
    if len(findings) > _FINDINGS_SHOWN:
        text.append(f"\n  and {len(findings) - _FINDINGS_SHOWN} more, which r shows", "dim")
    return text
