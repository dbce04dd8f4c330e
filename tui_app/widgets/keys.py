"""Keys that mean the same everywhere, and the line that hints at them."""

from collections.abc import Iterator

from rich.text import Text
from textual.binding import ActiveBinding, Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widget import Widget

_FIRST = "first"
_ALWAYS_HINTED = ("help", "quit")


def key(
    keys: str, action: str, label: str, help: str = "", *, hint: bool = True, first: bool = False
) -> Binding:
    """`label` is for the hint line. `help` puts the key in the help page and the palette.

    A pane's keys are hinted after those of its parts, unless they are `first`.
    """
    return Binding(keys, action, label, show=hint, tooltip=help, id=_FIRST if first else None)


def moves(*, up: str, down: str, top: str, bottom: str) -> list[BindingType]:
    actions = {"k,up": up, "j,down": down, "g,home": top, "G,end": bottom}
    actions |= {"pageup,ctrl+b": "page_up", "pagedown,ctrl+f": "page_down"}
    return [Binding(keys, action, show=False) for keys, action in actions.items()]


def one_per_action(screen: Screen[object]) -> Iterator[ActiveBinding]:
    seen = set()
    for active in screen.active_bindings.values():
        if (
            identity := (active.node, active.binding.action, active.binding.description)
        ) not in seen:
            seen.add(identity)
            yield active


def _place(active: ActiveBinding) -> tuple[bool, bool, bool]:
    binding = active.binding
    return binding.key == "escape", not binding.priority, binding.id != _FIRST


class Scroller(VerticalScroll, inherit_bindings=False):
    DEFAULT_CSS = "Scroller { scrollbar-size-vertical: 1; }"
    BINDINGS = moves(up="scroll_up", down="scroll_down", top="scroll_home", bottom="scroll_end")


class Hints(Widget):
    """As many of the keys as fit. Textual's Footer would cut off help and quit instead."""

    DEFAULT_CSS = "Hints { height: 1; dock: bottom; padding: 0 1; background: $panel; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Text:
        hints = {
            active.binding.description: Text.assemble(
                (self.app.get_key_display(active.binding), "bold"),
                (f" {active.binding.description}", "dim"),
            )
            for active in sorted(one_per_action(self.screen), key=_place)
            if active.binding.show
        }
        optional = [label for label in hints if label not in _ALWAYS_HINTED]
        while (line := Text("  ").join(hints.values())).cell_len > self.size.width and optional:
            del hints[optional.pop()]
        return line
