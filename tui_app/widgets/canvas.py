"""A grid of terminal cells to draw in. A cell holds one character, or 2 by 4 braille dots."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

Dot = tuple[int, int]  # from the left and from the top
Cell = tuple[str, str]  # a text and its style
ACROSS, DOWN = 2, 4
_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_BRAILLE = 0x2800


class Canvas:
    """A cell has one colour, so a line hides the backdrop and the lines before it."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self._backdrop: dict[tuple[int, int], tuple[int, str]] = {}
        self._lines: dict[tuple[int, int], tuple[int, str]] = {}
        self._characters: dict[tuple[int, int], Cell] = {}

    def line(self, dots: Sequence[Dot], style: str, *, is_backdrop: bool = False) -> None:
        """What lies above or below the canvas is left out."""
        layer, height = self._backdrop if is_backdrop else self._lines, self.rows * DOWN
        for (x0, y0), (x1, y1) in pairwise([*dots[:1], *dots]):
            steps = max(abs(x1 - x0), abs(y1 - y0), 1)
            for step in range(steps + 1):
                x = x0 + round((x1 - x0) * step / steps)
                y = y0 + round((y1 - y0) * step / steps)
                if 0 <= y < height:
                    cell = x // ACROSS, y // DOWN
                    before = layer[cell][0] if cell in layer and layer[cell][1] == style else 0
                    layer[cell] = before | _BITS[x % ACROSS][y % DOWN], style

    def put(self, column: int, row: int, character: str, style: str) -> None:
        self._characters[column, row] = character, style

    def rule(self, column: int, character: str, style: str) -> None:
        """From top to bottom, behind the lines."""
        for cell in ((column, row) for row in range(self.rows)):
            if cell not in self._lines:
                self._characters.setdefault(cell, (character, style))

    def row(self, row: int) -> Iterator[Cell]:
        cells = (self._cell((column, row)) for column in range(self.columns))
        for style, run in groupby(cells, itemgetter(1)):
            yield "".join(character for character, _ in run), style

    def _cell(self, cell: tuple[int, int]) -> Cell:
        if cell in self._characters:
            return self._characters[cell]
        bits, style = self._lines.get(cell) or self._backdrop.get(cell) or (0, "")
        return chr(_BRAILLE + bits) if bits else " ", style
