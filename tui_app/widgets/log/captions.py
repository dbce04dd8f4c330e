"""What the log view says about itself."""

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from engines.masking import Masker
from tui_app.widgets.log.finder import Finder
from tui_app.widgets.log.frame import Frame
from tui_app.widgets.text import one_line

_QUERY_CELLS = 20


def subtitle(frame: Frame, finder: Finder, mask: Masker, indent: int | None) -> Text:
    """`indent` is None if lines wrap."""
    parts = []
    if finder.query.text:
        sought = one_line(f"/{mask(finder.query.text)}")
        sought.truncate(_QUERY_CELLS, overflow="ellipsis")
        parts += [sought.plain, mask(finder.status)]
    if indent is not None:
        parts += [f"column {indent + 1}" if indent else "", "not wrapped"]
    return one_line(" · ".join(filter(None, [*parts, _whereabouts(frame)])))


def in_place_of_rows(frame: Frame, view: Widget) -> list[Strip]:
    is_all_hidden = frame.end and frame.end.offset and frame.stopped_at is None
    note = frame.problem or ("No line matches the filter. & changes it." if is_all_hidden else "")
    if not (note and view.size.width):
        return []
    console = view.app.console
    rows = one_line(note).wrap(console, view.size.width, overflow="fold")
    return [Strip(row.render(console)) for row in rows]


def _whereabouts(frame: Frame) -> str:
    if frame.end is None or frame.problem:
        return ""
    size, top = frame.end.offset, frame.aim.anchor
    if not size:
        return "no output yet"
    if frame.stopped_at is not None:
        return f"filtering, at {frame.stopped_at / size:.0%}…"
    return "following" if top is None else f"{top.offset / size:.0%} · G follows"
