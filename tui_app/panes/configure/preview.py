"""The panel that shows what a profile comes to: pictures of its layout, or its script."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from engines.errors import UserError
from engines.megatron.flags.spec import Undecided
from profiles.core.profile import Profile
from tui_app.widgets.keys import Scroller
from tui_app.widgets.text import diff_text

if TYPE_CHECKING:
    from engines.megatron.config import MegatronConfig
    from engines.megatron.groups import Axis

_PICTURES = ("Layers", "Ranks", "Schedule")
_OVERVIEW, _SCRIPT = "Layout", "Script"
_VIEWS = (_OVERVIEW, *_PICTURES, _SCRIPT)
_AXES: tuple["Axis", ...] = ("EP", "TP", "PP", "DP", "CP", "ETP")


class Preview(Scroller):
    """Beside the fields it opens on the overview. Below them, that view is a closed panel."""

    def __init__(self) -> None:
        super().__init__(id="preview", classes="panel")
        self._content = Static()
        self._view, self._axis = _OVERVIEW, _AXES[0]
        self._profile: Profile | None = None
        self._run: MegatronConfig | None = None
        self._edits = ""

    def compose(self) -> ComposeResult:
        yield self._content

    @property
    def is_chosen(self) -> bool:
        return self._view != _OVERVIEW

    def present(self, profile: Profile | None, run: "MegatronConfig | None") -> None:
        self._profile, self._run = profile, run
        self._draw()

    def show_edits(self, diff: str) -> None:
        """Of a script, in its place."""
        if diff != self._edits:
            self._edits = diff
            self._draw()

    def turn(self) -> None:
        self._view = _VIEWS[(_VIEWS.index(self._view) + 1) % len(_VIEWS)]
        self.scroll_home(animate=False)
        self._draw()

    def recolour(self, *, is_on_screen: bool) -> None:
        """By the next kind of group, once the ranks are in view."""
        if is_on_screen and self._view in (_OVERVIEW, "Ranks"):
            self._axis = _AXES[(_AXES.index(self._axis) + 1) % len(_AXES)]
        else:
            self._view = "Ranks"
        self._draw()

    def on_resize(self) -> None:
        self._draw()

    def _draw(self) -> None:
        view = self._view if self._run else _SCRIPT
        heading = "Edits" if self._profile and self._profile.is_a_scripts else _SCRIPT
        self.border_title = heading if view == _SCRIPT else view
        self.border_subtitle = "b next group · p next" if view in (_OVERVIEW, "Ranks") else "p next"
        width, height = self.content_size
        parts = []
        if width and self._run and view != _SCRIPT:
            parts.append(self._pictures(self._run, width - 1, height))  # less the scroll bar
        if width and (profile := self._profile) and view in (_OVERVIEW, _SCRIPT):
            with suppress(UserError):  # the findings say why there is none
                text = self._edits if profile.is_a_scripts else profile.script()
                script = diff_text(profile.shown.masker()(text))
                parts += [Text(f"\n{heading}", "bold"), script] if parts else [script]
        self._content.update(Text("\n").join(parts))

    def _pictures(self, run: "MegatronConfig", width: int, height: int) -> Text:
        from tui_app.widgets.pictures import layers, ranks, schedule

        painters: dict[str, Callable[[int], Text]] = {
            "Layers": lambda rows: layers.draw(run, width, rows),
            "Ranks": lambda rows: ranks.draw(run, self._axis, width, rows),
            "Schedule": lambda rows: schedule.draw(run, width, rows),
        }
        names = _PICTURES if self._view == _OVERVIEW else (self._view,)
        lines: list[Text] = []
        for number, name in enumerate(names):
            if len(names) > 1:
                lines += [Text()] * bool(number) + [Text(name, "bold")]
            left = len(names) - number
            try:
                lines += painters[name]((height - len(lines) - 2 * (left - 1)) // left).split()
            except Undecided:
                lines.append(Text("Drawn once its sizes are known and fit together.", "dim"))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return Text("\n").join(lines)
