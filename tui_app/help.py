"""The help page and the command palette, both made from the keys' own descriptions."""

from collections.abc import Awaitable, Callable
from functools import partial

from rich.table import Table
from rich.text import Text
from textual.binding import ActiveBinding
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.screen import Screen

from tui_app.keyboard import KeyboardApp
from tui_app.widgets.keys import one_per_action

_EVERYWHERE = {
    "tab": "Next panel",
    "j k ↓ ↑": "Move; page keys move a page",
    "g G": "First and last; in a log, G resumes following",
    "h l ← →": "Scroll a log sideways, or turn the plots",
    "esc": "Back, or cancel",
}


def page(screen: Screen[object]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", justify="right")
    for active in _described(screen):
        table.add_row(Text(screen.app.get_key_display(active.binding)), active.binding.tooltip)
    for keys, meaning in _EVERYWHERE.items():
        table.add_row(keys, meaning)
    return table


class Actions(Provider):
    async def discover(self) -> Hits:
        for active in _described(self.screen):
            yield DiscoveryHit(self._label(active), self._performer(active))

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for active in _described(self.screen):
            if score := matcher.match(active.binding.tooltip):
                yield Hit(score, self._label(active), self._performer(active))

    def _label(self, active: ActiveBinding) -> Text:
        key = self.app.get_key_display(active.binding)
        return Text.assemble(active.binding.tooltip, (f"  {key}", "dim"))

    def _performer(self, active: ActiveBinding) -> Callable[[], Awaitable[bool]]:
        assert isinstance(self.app, KeyboardApp)
        return partial(self.app.perform, active)


def _described(screen: Screen[object]) -> list[ActiveBinding]:
    return [active for active in one_per_action(screen) if active.binding.tooltip]
