"""Drives the real dashboard by keys, in process or on a pseudo-terminal."""

import asyncio
import os
import subprocess
import termios
import time
from contextlib import asynccontextmanager, suppress

from textual.events import Key

from tests.support import eventually
from tui_app.app import Dashboard

ESCAPE = "\x1b[27u"  # as kitty sends it; a bare one may be read as part of the next key


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def enter(self, text):
        """Without the pilot's wait for an idle processor after each letter."""
        await self.press(*text[:1])
        for letter in text[1:]:
            self.app.post_message(Key(letter, letter))
        await self.press("enter")

    async def edit(self, field, text):
        await self.enter(f"/{field}")
        await self.press("enter")
        await self.enter(text)

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def awaits_layout(self):
        """Meanwhile `screen` has new text cut to the old sizes."""
        return any(
            screen.message_queue_size
            or any(widget._layout_required for widget in screen.walk_children(with_self=True))
            for screen in self.app.screen_stack[-1:]  # none once the app has ended
        )

    @property
    def messages(self):
        return "\n".join(notification.message for notification in self.app._notifications)

    async def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while self.awaits_layout or not (result := condition()):
            assert time.monotonic() < deadline, f"it never came:\n{self.screen}"
            await asyncio.sleep(0.05)
        return result

    async def settled(self, quiet_s=0.7):
        """The screen, once it has not changed for longer than the jobs take to be polled."""
        before = None
        while self.screen != before:
            before = self.screen
            await self.pilot.pause(quiet_s)
        return before

    async def sees(self, text, timeout=60):
        await self.until(lambda: text in self.screen, timeout)


@asynccontextmanager
async def dashboard(profile=None, size=(80, 24), **options):
    async with Dashboard(profile, **options).run_test(size=size) as pilot:
        await pilot.pause()
        yield User(pilot)


class Terminal:
    """A command on a pseudo-terminal of its own, as over SSH."""

    def __init__(self, *command, size=(80, 24)):
        self.controller, terminal = os.openpty()
        termios.tcsetwinsize(terminal, size[::-1])
        self.process = subprocess.Popen(
            command,
            preexec_fn=lambda: os.login_tty(terminal),
            env=os.environ | {"TERM": "xterm-256color"},
        )
        os.close(terminal)
        os.set_blocking(self.controller, False)
        self.output = b""

    def type(self, text):
        os.write(self.controller, text.encode())

    def read(self):
        with suppress(OSError):  # nothing more yet, or the command has ended
            while chunk := os.read(self.controller, 1 << 16):
                self.output += chunk
        return self.output

    def sees(self, text):
        eventually(lambda: text.encode() in self.read())

    def sees_anew(self, text):
        self.output = b""
        self.sees(text)

    @property
    def has_ended(self):
        self.read()  # or it may wait for us
        return self.process.poll() is not None

    def ends(self):
        eventually(lambda: self.has_ended)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            os.close(self.controller)
