"""The Configure pane: a profile editor, with pictures of the layout and an estimate."""

from functools import partial
from pathlib import Path

from textual.widgets import Static

from profiles.core.profile import Profile
from tui_app.panes.configure import reading, summary
from tui_app.panes.configure.editor import ProfileEditor, ProfilePage
from tui_app.panes.configure.preview import Preview
from tui_app.panes.configure.profile_list import ProfileList, title_of
from tui_app.panes.configure.view import FieldChosen, Presented
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Page, Waiting
from tui_app.widgets.keys import key


class ConfigurePane(ProfilePage):
    DEFAULT_CSS = """
    ConfigurePane { visibility: hidden; }
    ConfigurePane > * { visibility: visible; }
    """
    BINDINGS = [
        key(
            "p",
            "turn",
            "pictures",
            "Show the next picture of the layout, or the script",
            first=True,
        ),
        key(
            "R",
            "rehearse",
            "rehearse",
            "Rehearse: train a shrunken copy briefly",
            first=True,
        ),
        key("Q", "ask", "ask", "Ask your own Megatron for its verdict; this runs its code"),
        key("b", "recolour", "groups", "Mark the ranks by the next kind of group", hint=False),
    ]

    def __init__(self, first: Path) -> None:
        super().__init__()
        self._preview = Preview()
        self._headline, self._fit = Static(classes="line"), Static(classes="line")
        self._judge = Static(classes="line")
        self._fit.display = self._judge.display = False
        lines = (self._headline, self._fit, self._judge)
        self.editor = ProfileEditor(ProfileList(first), self._preview, lines)
        self.editor.disable_messages(FieldChosen)  # which would wake every parent at each key
        self._has_asked = False

    def on_presented(self, message: Presented) -> None:
        checked = message.checked
        self._headline.update(summary.headline(checked), layout=False)
        self._fit.display = self._judge.display = bool(checked and checked.run)
        self._fit.update(summary.fit(checked), layout=False)
        self._judge.update(summary.judge(checked), layout=False)
        self._preview.present(checked)
        if checked and not self._has_asked:
            self._has_asked = True
            is_new = checked.profile.own and checked.profile.own.is_for_a_script
            if is_new and checked.lacking and self.display:
                self.app.push_screen(self.editor.dialogs.ask_for(checked.lacking[0]))

    def action_turn(self) -> None:
        self._preview.turn()
        self._preview.open_in(self.editor)

    def action_recolour(self) -> None:
        self._preview.recolour(is_on_screen=self._preview.display)
        self._preview.open_in(self.editor)

    async def action_ask(self) -> None:
        def ask(profile: Profile) -> Dialog:
            return Waiting(
                "Asking your own Megatron, which first imports torch",
                partial(reading.asked, profile),
                lambda reports: Page("Your own Megatron", summary.answers(reports)),
            )

        await self.editor.with_profile(ask)

    async def action_rehearse(self) -> None:
        from engines.jobs.slurm import client
        from profiles.actions import gate
        from tui_app.widgets.review import Review

        title = f"Rehearse {title_of(self.editor.profiles.path)}"

        def review(profile: Profile, on_slurm: bool = False) -> Dialog:
            return Review(title, partial(gate.prepare_rehearsal, profile, on_slurm=on_slurm))

        def ask(profile: Profile, is_login_node: bool) -> Dialog:
            if not is_login_node:
                return review(profile)
            places = [
                Choice("Through Slurm", partial(review, profile, True)),
                Choice("Here", partial(review, profile)),
            ]
            return Choose(title, "This is a login node.", places)

        await self.editor.with_profile(
            lambda p: Waiting("Looking for Slurm", client.is_login_node, partial(ask, p))
        )
