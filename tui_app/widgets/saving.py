"""Asks where to write a new file, and writes it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from textual.app import App

from engines import home
from engines.errors import UserError, explained
from engines.files import create_file, why_missing
from engines.logs.io.text import plain
from tui_app.widgets.dialogs import Dialog, Prompt, Waiting


def _new_path(typed: str) -> Path:
    path = home.typed_path(typed.strip())
    if not why_missing(path):
        raise UserError(f"{path} exists already")
    if cause := why_missing(path.parent):
        raise UserError(f"{path.parent} {cause}")
    return path


def save_dialog(
    app: App[Any], title: str, about: str, name: str, text: Callable[[], str]
) -> Dialog:
    """`text` is called off the event loop."""

    def write(path: Path) -> str:
        with explained(f"write {path}"):
            create_file(path, text().encode(errors="replace"))
        return f"Wrote {path}"

    return new_file_dialog(app, title, about, name, write)


def new_file_dialog(
    app: App[Any], title: str, about: str, name: str, write: Callable[[Path], str]
) -> Dialog:
    """`write` is called off the event loop, and says what it did. No file is overwritten."""

    def start(path: Path) -> None:
        tell_when_done(app, asyncio.to_thread(write, path))  # which quitting waits for

    def accept(typed: str) -> Dialog:
        return Waiting("Looking at the folder", lambda: _new_path(typed), start)

    return Prompt(title, about, accept, name)


def tell_when_done(app: App[Any], outcome: Awaitable[str]) -> None:
    async def tell() -> None:
        try:
            app.notify(plain(await outcome), markup=False)
        except UserError as error:
            app.notify(plain(str(error)), severity="error", markup=False)

    app.run_worker(tell())
