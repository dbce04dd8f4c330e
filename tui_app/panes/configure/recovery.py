"""Brings back the edits that an earlier dashboard left unsaved."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from textual.app import App

from engines.errors import UserError
from engines.logs.io.text import plain
from profiles.actions.draft import Draft
from profiles.actions.unsaved import Kept, UnsavedEdits
from tui_app.panes.configure.drafts import Drafts
from tui_app.panes.configure.profile_list import title_of
from tui_app.widgets.background import in_background

_SHOWN_S = 10


async def recover(app: App[Any], drafts: Drafts) -> None:
    """From now on the drafts are kept too."""

    def say(message: str) -> None:
        app.notify(plain(message), markup=False, timeout=_SHOWN_S)

    try:
        keeper = drafts.keeper = UnsavedEdits(say)
    except UserError as error:
        say(str(error))
        return
    drafts.keep()
    back, taken = [], []
    for kept, draft in await in_background(lambda: _opened(keeper.of_others())):
        name, here = title_of(draft.path), drafts.opened.get(draft.path)
        if kept.is_held:
            say(f"Another dashboard ({kept.holder}) has unsaved edits to {name}.")
        elif not draft.is_changed or (here and here.edits == draft.edits):
            taken.append(kept)
        elif here and here.is_changed:
            say(f"Other unsaved edits to {name} are kept for a later start.")
        else:
            drafts.opened[draft.path] = draft
            back.append(draft.path)
            taken.append(kept)
    drafts.keep(taken)
    if back:
        say(f"Brought back your unsaved edits to {', '.join(map(title_of, back))}. u undoes them.")


def _opened(found: list[Kept]) -> list[tuple[Kept, Draft]]:
    opened = []
    for kept in found:
        with suppress(UserError, ValueError):
            opened.append((kept, Draft(Path(kept.edits.path), kept.edits)))
    return opened
