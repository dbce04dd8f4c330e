"""Lays out the Configure pane, and shows the selected profile in it."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Static

from engines.errors import UserError
from engines.findings import Finding
from profiles.actions.draft import Draft
from profiles.core.profile import Profile
from tui_app.panes.base import Pane
from tui_app.panes.configure import reading, summary
from tui_app.panes.configure.editing import describe
from tui_app.panes.configure.preview import Preview
from tui_app.panes.configure.profile_list import ProfileList, title_of
from tui_app.widgets.background import in_background
from tui_app.widgets.field_table import FieldTable
from tui_app.widgets.text import literal, one_line

_WIDE = 130  # columns from which the preview is beside the fields
_QUIET_S = 0.2  # after an edit, in case another follows
_PATIENCE_S = 1  # a key that was typed ahead waits so long for its profile
_NARROW = 60  # columns below which the list folds away unless it has the focus


class ProfileView(Pane):
    DEFAULT_CSS = """
    ProfileView ProfileList { width: 22%; min-width: 18; max-width: 26; height: 100%; }
    ProfileView.narrow ProfileList:blur { min-width: 0; width: 2; }
    ProfileView #fields { width: 1fr; }
    ProfileView FieldTable { height: 1fr; }
    ProfileView #search, ProfileView #broken { display: none; }
    ProfileView #broken { padding: 1 2; }
    ProfileView #top { height: 1fr; }
    ProfileView Preview { height: 55%; padding: 0 1; display: none; }
    ProfileView.previewing Preview { display: block; }
    ProfileView.wide #body { layout: horizontal; }
    ProfileView.wide Preview { display: block; width: 45%; height: 100%; }
    ProfileView.previewing #about { height: 1; }
    ProfileView.wide #about { height: 2; }
    ProfileView #about { height: 2; padding: 0 1; }
    ProfileView #layout, ProfileView #fit {
        height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis;
    }
    ProfileView #findings { height: auto; max-height: 5; padding: 0 1; display: none; }
    """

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
        self._presented: Path | None = None
        self._is_read = asyncio.Event()
        self._fit: tuple[Profile, Text] | None = None  # made in the background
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
        self.profiles.on_move = self._look_again

    def warmed_up(self) -> None:
        self._is_checking = True
        self.profiles.rescan()  # edits that were brought back may be to a file from elsewhere
        self._present()

    def on_resize(self) -> None:
        self.set_class(self.app.size.width >= _WIDE, "wide")
        self.set_class(self.app.size.width < _NARROW, "narrow")

    def enter(self) -> None:
        self.profiles.rescan()
        self._look_again()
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

    async def caught_up(self) -> None:
        """Before a key that acts on the profile. Raises UserError while another is on show."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await self._is_read.wait()
        if self._presented != self.profiles.path:
            raise UserError(f"still reading {self.profiles.path}")

    def _look_again(self) -> None:
        """As `_catch_up`, but no key waits for the disk."""
        if self._presented is None:  # the first frame has its fields
            self._catch_up()
            return
        self._is_read.clear()
        if self._presented != self.profiles.path:
            self.workers.cancel_group(self, "edits")
            self._found = []  # only the profile that they are about can mask them
        self._read(self.profiles.path)

    @work(group="read", exclusive=True)
    async def _read(self, path: Path) -> None:
        drafts = self.profiles.drafts.opened
        draft = drafts.get(path)
        edits, copy = (draft.edits, draft.copy()) if draft else (None, None)
        try:
            fresh, fit = await in_background(
                partial(reading.read, path, copy, is_checking=self._is_checking)
            )
        except UserError:
            self._catch_up()  # which drops the draft, and says why
            return
        if drafts.get(path) is draft and (draft is None or draft.edits == edits):
            drafts.setdefault(path, fresh).become(fresh)
            self._fit = None if fit is None else (fresh.profile, fit)
        self._present()

    def _catch_up(self) -> None:
        """Show the selected profile as it is on disk, unless it has been edited here."""
        try:
            self.profiles.refresh_draft()
        except UserError:
            self.profiles.forget(self.profiles.path)
        self._present()

    def _present(self) -> None:
        self.profiles.drafts.keep()  # every edit is followed by this
        self._presented = self.profiles.path
        self._is_read.set()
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
            diff = await in_background(lambda: writing.diff(profile.spec()))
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
        ready, self._fit = self._fit, None
        if training and ready and ready[0] is training.profile:
            line = ready[1]
        else:
            line = summary.fit(training.profile) if training else Text()
        self._fit_line.update(line, layout=False)

    def headline(self, draft: Draft) -> Text:
        if draft.run:
            return summary.layout(draft.run, self._found)
        with suppress(UserError):
            return one_line(draft.profile.kind.hooks.summary(draft.profile.spec()))
        return Text()

    def _label(self) -> None:
        path, table = self.profiles.path, self.table
        state = " * unsaved" if path in self.profiles.unsaved() else ""
        state += " (read-only)" if reading.is_bundled(path) else ""
        self._frame.border_title = one_line(title_of(path) + state)
        if table.search:
            self._frame.border_subtitle = f"{table.field_count} found · esc clears"
        else:
            self._frame.border_subtitle = "all flags" if table.shows_all else "v shows unset flags"
