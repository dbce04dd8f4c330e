"""Prepares what is drawn for Textual's NO_COLOR filter, which turns colours to grey."""

from functools import lru_cache

from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

_COLOURFUL = 60  # between the strongest and the weakest channel


class ReadyForGrey(LineFilter):
    """That filter fails on a segment without a style, as an empty plot draws. It also makes red
    text too dark to read."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text, _plain(style, background)) for text, style, _ in segments]


@lru_cache(maxsize=1024)
def _plain(style: Style | None, background: Color) -> Style:
    if style and _is_colourful(style.color) and not _is_colourful(style.bgcolor):
        return style + Style(color=background.get_contrast_text(1).rich_color)
    return style or Style.null()


def _is_colourful(colour: RichColor | None) -> bool:
    channels = colour.get_truecolor() if colour else (0,)
    return max(channels) - min(channels) > _COLOURFUL
