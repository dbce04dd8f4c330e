"""Asks where to write a new file, and writes it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from textual.app import App

from engines import home
from engines.errors import UserError, explained
from engines.files import create_file, why_missing
from engines.logs.io.text import plain
from tui_app.widgets.dialogs import Dialog, Prompt, Waiting


def new_path(typed: str) -> Path:
    path = home.typed_path(typed.strip())
    if not why_missing(path):
        raise UserError(f"{path} exists already")
    if cause := why_missing(path.parent):
        raise UserError(f"{path.parent} {cause}")
    return path


def save_dialog(
    app: App[Any], title: str, about: str, name: str, text: Callable[[], str]
) -> Dialog:
    """`text` is called off the event loop. No file is overwritten."""

    def write(path: Path) -> None:
        try:
            with explained(f"write {path}"):
                create_file(path, text().encode(errors="replace"))
        except UserError as error:
            app.notify(plain(str(error)), severity="error", markup=False)
        else:
            app.notify(plain(f"Wrote {path}"), markup=False)

    def start(path: Path) -> None:
        app.run_worker(asyncio.to_thread(write, path))

    def accept(typed: str) -> Dialog:
        return Waiting("Looking at the folder", lambda: new_path(typed), start)

    return Prompt(title, about, accept, name)
