"""Works out one screenful of a log. It touches no widget, so it can run in a thread."""

from dataclasses import dataclass, field
from pathlib import Path

from engines.errors import UserError
from engines.logs.io.file import Bookmark, LogMissing, open_log
from engines.logs.view.selecting.pages import Pages, SelectedLines
from tui_app.widgets.log.rows import Layout, Lines, Position, Row


@dataclass(frozen=True)
class Aim:
    """Where the top row is to be."""

    anchor: Position | None = None  # None follows the end of the log
    shift: int = 0  # rows below the anchor, or above it
    to_match: bool = False  # further down if need be, until the anchor's match is in sight


@dataclass(frozen=True)
class Frame:
    rows: list[Row] = field(default_factory=list)
    aim: Aim = Aim()
    end: Bookmark | None = None  # of the log, as it was read
    is_new_log: bool = False  # it was truncated or replaced since the frame before
    stopped_at: int | None = None  # where filtering ran out of time, with rows yet to find
    problem: str = ""


def draw(path: Path, pages: Pages, layout: Layout, aim: Aim, before: Frame) -> Frame:
    try:
        with open_log(path) as log:
            is_new_log = bool(before.end and not log.still_has(before.end))
            end = log.bookmark(log.size)
            pinned = None if is_new_log else layout.marked
            selected = SelectedLines(log, pages, pinned) if pages.selection else None
            aim = Aim() if is_new_log else aim
            rows, reached = _rows_at(selected or log, layout, aim, log.size)
    except LogMissing:
        return Frame(aim=aim, end=before.end, problem=f"Waiting for {path} to appear…")
    except UserError as error:
        return Frame(aim=aim, end=before.end, problem=str(error))
    stopped_at = selected.stopped_at if selected else None
    return Frame(rows, reached if stopped_at is None else aim, end, is_new_log, stopped_at)


def is_current(path: Path, frame: Frame) -> bool:
    try:
        with open_log(path) as log:
            return not frame.problem and frame.end == log.bookmark(log.size)
    except UserError:
        return False


def _rows_at(lines: Lines, layout: Layout, aim: Aim, size: int) -> tuple[list[Row], Aim]:
    """With the aim that keeps those rows on screen."""
    height, top, shift = layout.height, aim.anchor, aim.shift
    if top is None:
        last = layout.rows_before(lines, Position(size), height)
        if shift >= 0 or len(last) < height:
            return last, Aim()
        top = last[0][0]
    if aim.to_match and (row := layout.row_of_match(lines, top.offset)) - shift >= height:
        top = Position(top.offset, row)
    if shift > 0:
        rows = layout.rows_from(lines, top, shift + height + 1)
        if len(rows) > shift + height:
            return rows[shift:-1], Aim(rows[shift][0])
        return layout.rows_before(lines, Position(size), height), Aim()
    below = layout.rows_from(lines, top, height)
    above = layout.rows_before(lines, top, max(-shift, height - len(below)))
    rows = (above + below)[:height]
    return rows, Aim(rows[0][0] if rows else top)
