"""Lays out a profile editor, and keeps the selected profile and its verdict on show."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widget import Widget

from engines.errors import UserError
from engines.findings import Finding
from profiles.actions.draft import Draft
from profiles.document.values import Key, dotted
from tui_app.panes.base import Part
from tui_app.panes.configure import reading, summary
from tui_app.panes.configure.editing import describe
from tui_app.panes.configure.profile_list import ProfileList, title_of
from tui_app.panes.configure.reading import Checked
from tui_app.widgets.background import in_background
from tui_app.widgets.field_table import FieldTable
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.text import literal, one_line

_WIDE = 130  # columns from which the side panel is beside the fields
_QUIET_S = 0.2  # after an edit, in case another follows
_PATIENCE_S = 1  # a key that was typed ahead waits so long for its profile
_NARROW = 60  # columns below which the list folds away unless it has the focus


@dataclass
class Presented(Message):
    checked: Checked | None  # None if the file cannot be read


class FieldChosen(Message):
    pass


class ProfileView(Part):
    DEFAULT_CSS = """
    ProfileView ProfileList { max-width: 30%; height: 100%; }
    ProfileView ProfileList:focus { max-width: 50%; }
    ProfileView.narrow ProfileList:blur { max-width: 2; }
    ProfileView #fields { width: 1fr; }
    ProfileView FieldTable { height: 1fr; }
    ProfileView #broken { display: none; padding: 1 2; }
    ProfileView #top { height: 1fr; }
    /* They only arrange, and Textual would draw them behind every change. */
    ProfileView #body > *, ProfileView #top > * { visibility: visible; }
    ProfileView #body, ProfileView #body > #top { visibility: hidden; }
    ProfileView.wide #body { layout: horizontal; }
    ProfileView.previewing #about { height: 1; }
    ProfileView.wide #about { height: 2; }
    ProfileView #about { height: 2; padding: 0 1; }
    ProfileView .line { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    ProfileView #findings { height: auto; max-height: 5; padding: 0 1; display: none; }
    """

    def __init__(
        self,
        profiles: ProfileList,
        side: Widget,
        lines: Sequence[Widget] = (),
        *,
        table: FieldTable | None = None,
        hint: str = "",
        without: Sequence[str] = (),
    ) -> None:
        """`side` goes beside or below the fields, and `lines` under both."""
        super().__init__(without)
        self.profiles, self.table = profiles, table or FieldTable()
        self.checked: Checked | None = None  # the verdict on show
        self.finding: Finding | None = None  # the one on show
        self._side, self._lines, self._hint = side, lines, hint
        self._about, self._findings = Paragraph(id="about"), Paragraph(id="findings")
        self._broken = Paragraph(id="broken")
        self._frame = Vertical(self._broken, self.table, id="fields", classes="panel")
        self._is_checking = False
        self._presented: Draft | None = None
        self._is_read, self._read_by = asyncio.Event(), 0.0
        self._wanted: Key | None = None  # the field to select once it is listed
        self.table.on_move = self._follow_cursor

    def compose(self) -> ComposeResult:
        yield Vertical(Horizontal(self.profiles, self._frame, id="top"), self._side, id="body")
        yield from (*self._lines, self._findings, self._about)
        self.on_resize()

    def on_mount(self) -> None:
        self.profiles.rescan()
        self.profiles.on_move = self.look_again

    def warmed_up(self) -> None:
        self._is_checking = True
        self.profiles.rescan()  # edits that were brought back may be to a file from elsewhere
        self.look_again()

    def on_resize(self) -> None:
        self.set_class(self.app.size.width >= _WIDE, "wide")
        self.set_class(self.app.size.width < _NARROW, "narrow")

    def enter(self) -> None:
        self.profiles.rescan()
        if self._is_checking or self._is_read.is_set():
            self.look_again()
        else:  # the first frame has its fields
            try:
                self._present(self.profiles.draft)
            except UserError as error:
                self._present(error)
        self.screen.set_focus(self.table)

    async def caught_up(self) -> None:
        """So that a key that was typed ahead meets what its typist expects."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._read_by - time.monotonic()):
                await self._is_read.wait()

    def require_read(self) -> None:
        """Before a key that acts on the profile. A script's fields come with its verdict."""
        draft = self.profiles.drafts.opened.get(self.profiles.path)
        is_shown = draft and draft is self._presented and not draft.profile.is_a_scripts
        if not (is_shown or self._is_read.is_set()):
            raise UserError(f"still reading {self.profiles.path}")

    @property
    def verdict(self) -> Checked:
        """Raises UserError until there is one for the profile as it stands."""
        if not (self.checked and self._is_read.is_set()):
            raise UserError(f"there is no verdict on {title_of(self.profiles.path)} yet")
        return self.checked

    def edited(self, key: Key | None = None) -> None:
        """Follows every edit. The verdict may need files, so no key waits for it."""
        self.profiles.drafts.keep()
        self._wanted, draft = key, self.profiles.draft
        if not draft.profile.is_a_scripts:
            self.table.present(draft.profile, self._found)
            self._show_place()
            self._wanted = None if key and self.table.current == dotted(key) else key
        self.look_again(refresh=False)

    def look_again(self, *, refresh: bool = True) -> None:
        """Show the selected profile as it is on disk, unless it has been edited here."""
        self._is_read.clear()
        self._read_by = time.monotonic() + _PATIENCE_S
        self._read(refresh)

    @work(group="read", exclusive=True)
    async def _read(self, refresh: bool) -> None:
        path, drafts = self.profiles.path, self.profiles.drafts.opened
        draft, is_checking = drafts.get(path), self._is_checking
        edits, copy = (draft.edits, draft.copy()) if draft else (None, None)

        def read() -> tuple[Draft, Checked | None]:
            fresh = copy if copy and not refresh else reading.refreshed(path, copy)
            return fresh, reading.check(fresh) if is_checking else None

        try:
            fresh, checked = await in_background(read)
        except UserError as error:
            if draft and not draft.is_changed:
                self.profiles.forget(path)
            self._present(error)
            return
        if drafts.get(path) is not draft or (draft and draft.edits != edits):
            self.look_again()  # another pane has changed it meanwhile
            return
        drafts.setdefault(path, fresh).become(fresh)
        self._present(drafts[path], checked)
        if checked and checked.profile.is_a_scripts:
            await asyncio.sleep(_QUIET_S)
            self._present(drafts.get(path, fresh), await in_background(reading.with_diff, checked))

    @property
    def _found(self) -> list[Finding]:
        return self.checked.findings if self.checked else []

    def _present(self, draft: Draft | UserError, checked: Checked | None = None) -> None:
        self.profiles.drafts.keep()
        is_new = not (checked and self.checked and checked.findings is self.checked.findings)
        self.checked = checked
        self._is_read.set()
        self._broken.display = isinstance(draft, UserError)
        if isinstance(draft, UserError):
            advice = "The file is unchanged. Fix it, and select it again."
            self._broken.update(literal(f"✗ {draft}\n\n{advice}"))
            self._presented, shown = None, None
        else:
            self._presented, shown = draft, checked.profile.shown if checked else draft.profile
        if is_new:
            self.show_finding(next(iter(self._found), None))
            self.table.present(shown, self._found)
            self._show_place()
            self._follow_cursor()
        self._wanted = None
        self.post_message(Presented(checked))

    def _show_place(self) -> None:
        if self._wanted:
            self.select(self._wanted)
        self.profiles.redraw()
        self._label()

    def select(self, key: Key) -> None:
        """Also a field that the search leaves out."""
        self.table.select(dotted(key))
        if self.table.search and self.table.current != dotted(key):
            self.action_end_search()
            self.table.select(dotted(key))

    def action_end_search(self) -> None:
        self.table.search = ""
        self.screen.set_focus(self.table)
        self.query("#search").remove()
        self.table.redraw()
        self._label()

    def _follow_cursor(self) -> None:
        about_it = [found for found in self._found if self.table.current in found.keys]
        if about_it and self.finding not in about_it:
            self.show_finding(about_it[0])
        field, place = self.table.field, self.table.place
        name = Text.assemble(one_line(field.name, "bold"), "  ") if field else Text()
        text = Text.assemble(
            name, one_line(f"{place}  " if place else "", "dim"), describe(field) if field else ""
        )
        self._about.update(text, layout=False)
        self.post_message(FieldChosen())

    def show_finding(self, finding: Finding | None) -> None:
        self.finding = finding
        self._findings.display = finding is not None
        if finding and self.checked:
            mask = self.checked.profile.shown.masker()
            self._findings.update(summary.finding(self._found, finding, mask))

    def _label(self) -> None:
        path, table = self.profiles.path, self.table
        state = " * unsaved" if path in self.profiles.unsaved() else ""
        state += " (read-only)" if reading.is_bundled(path) else ""
        self._frame.border_title = one_line(title_of(path) + state)
        usual = self._hint or ("all flags" if table.shows_all else "v shows unset flags")
        found = f"{table.field_count} found · esc clears"
        self._frame.border_subtitle = found if table.search else usual
