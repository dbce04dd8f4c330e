"""A log view alone in an app, under a pane's keys."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from engines.masking import Masker
from tests.tui_app.driving import User
from tui_app.keyboard import KeyboardApp
from tui_app.widgets.log_view import LogView

LOG = Path("some.log")
NUMBERED = "".join(f"line {number}\n" for number in range(100)).encode()


class Viewer(KeyboardApp):
    BINDINGS = [
        ("slash", "search"),
        ("n", "find(False)"),
        ("N", "find(True)"),
        ("ampersand", "filter"),
        ("F", "fold"),
        ("x,escape", "note"),
    ]

    def __init__(self):
        super().__init__()
        self.view, self.noted = LogView(), 0

    def compose(self):
        yield self.view

    async def action_search(self):
        await self.view.start_search()

    def action_find(self, backwards):
        self.view.find(backwards=backwards)

    async def action_filter(self):
        await self.view.choose_filter()

    def action_fold(self):
        self.view.toggle_fold()

    def action_note(self):
        self.noted += 1


class Reader(User):
    async def press(self, *keys):
        for key in keys:
            await super().press(key)
            await drawn(self.app.view)


async def drawn(view):
    """A filter may read on for ever, so its tests wait for what they expect."""
    while view._is_reading and not view._pages.selection:
        await asyncio.sleep(0.005)


@asynccontextmanager
async def viewing(content=None, size=(20, 3), variables=()):
    if content is not None:
        LOG.write_bytes(content)
    async with Viewer().run_test(size=size) as pilot:
        pilot.app.view.open(LOG, Masker(variables))
        await drawn(pilot.app.view)
        yield pilot.app.view, Reader(pilot)


def rows(view):
    return [view.render_line(y).text.rstrip() for y in range(view.size.height)]


def styled(view, attribute):
    """The text on screen that has this style."""
    segments = (segment for y in range(view.size.height) for segment in view.render_line(y))
    return "".join(segment.text for segment in segments if getattr(segment.style, attribute))


async def append(view, content):
    with LOG.open("ab") as log:
        log.write(content)
    view.poll()
    await drawn(view)
