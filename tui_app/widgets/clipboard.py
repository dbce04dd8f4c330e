"""Copying. tmux drops clipboard requests by default, so the text goes to a file as well."""

import os
from typing import Any

from textual.app import App

from engines import home
from engines.errors import explained
from engines.files import make_private_folder, replace_file
from tui_app.widgets.background import in_background
from tui_app.widgets.saving import tell_when_done


def copy(app: App[Any], text: str, what: str) -> None:
    content = os.fsencode(text)
    app.copy_to_clipboard(content.decode(errors="replace"))
    path = home.scratch_folder() / "copied.txt"

    def write() -> str:
        with explained(f"write {path}"):
            make_private_folder(path.parent)
            replace_file(path, content)
        return f"Copied {what}, and wrote it to {path}"

    tell_when_done(app, in_background(write))
