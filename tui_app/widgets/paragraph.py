"""Text whose height follows its content."""

from textual.visual import VisualType
from textual.widgets import Static


class Paragraph(Static):
    def update(self, content: VisualType = "", *, layout: bool = True) -> None:
        if layout:
            # Textual 8.2 forgets the old height only for the first of two updates in a row.
            self._layout_required = False
        super().update(content, layout=layout)
