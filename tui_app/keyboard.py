"""An app that takes keys strictly in order, and shows a refused action as a message."""

import asyncio
from contextlib import suppress

from textual import events
from textual.app import App
from textual.binding import ActiveBinding
from textual.widget import Widget

from engines.errors import UserError
from engines.logs.io.text import plain

_CATCH_UP_S = 1


class KeyboardApp(App[None]):
    """Over SSH keys arrive in bursts. Textual would send a whole burst to the widget that has the
    focus at its start, so that `/lr` could run the `r` action. Here each key waits for the last.
    """

    _typed_into: Widget | None = None

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            await self._catch_up()
            active = self.active_bindings.get(event.key) if isinstance(event, events.Key) else None
            if active and await self.perform(active):
                return
            self._typed_into = self.focused
        elif isinstance(event, events.Key):
            return  # no widget wanted it, and it was bound to nothing when it was typed
        await super().on_event(event)

    async def perform(self, active: ActiveBinding) -> bool:
        try:
            return await self.run_action(active.binding.action, active.node)
        except UserError as error:
            self.notify(plain(str(error)), severity="error", markup=False)
            return True

    async def _catch_up(self) -> None:
        widget, self._typed_into = self._typed_into, None
        done = asyncio.Event()
        if widget and widget.call_later(done.set):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _CATCH_UP_S)
