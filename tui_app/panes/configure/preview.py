"""The panel that shows what a profile comes to: pictures of its layout, or its script."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text
from textual.app import ComposeResult

from engines.megatron.flags.spec import Undecided
from tui_app.panes.configure.reading import Checked
from tui_app.panes.configure.view import ProfileView
from tui_app.widgets.keys import Scroller
from tui_app.widgets.paragraph import Paragraph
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

    DEFAULT_CSS = """
    Preview { height: 55%; padding: 0 1; display: none; }
    .previewing Preview { display: block; }
    .wide Preview { display: block; width: 45%; height: 100%; }
    """
    SCOPED_CSS = False

    def __init__(self) -> None:
        super().__init__(id="preview", classes="panel")
        self._content = Paragraph()
        self._view, self._axis = _OVERVIEW, _AXES[0]
        self._checked: Checked | None = None

    def compose(self) -> ComposeResult:
        yield self._content

    @property
    def is_chosen(self) -> bool:
        return self._view != _OVERVIEW

    def present(self, checked: Checked | None) -> None:
        self._checked = checked
        self._draw()

    def open_in(self, editor: ProfileView) -> None:
        """Or close, as the view has it."""
        editor.set_class(self.is_chosen, "previewing")
        if self.has_focus and not (self.is_chosen or editor.has_class("wide")):
            self.screen.set_focus(editor.table)

    def toggle_script(self) -> None:
        self._view = _OVERVIEW if self.is_chosen else _SCRIPT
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
        checked = self._checked
        view = self._view if checked and checked.run else _SCRIPT
        heading = "Edits" if checked and checked.profile.is_a_scripts else _SCRIPT
        self.border_title = heading if view == _SCRIPT else view
        self.border_subtitle = "b next group · p next" if view in (_OVERVIEW, "Ranks") else "p next"
        width, height = self.content_size
        parts = []
        if width and checked and checked.run and view != _SCRIPT:
            parts.append(self._pictures(checked.run, width - 1, height))  # less the scroll bar
        if width and checked and checked.script and view in (_OVERVIEW, _SCRIPT):
            script = diff_text(checked.profile.shown.masker()(checked.script))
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
                lines.append(Text("Pictures appear once the parallel sizes are valid.", "dim"))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return Text("\n").join(lines)
