import pytest
from textual.app import App

from tui_app.widgets.paragraph import Paragraph


@pytest.mark.parametrize("lines", [2, 6])
async def test_its_height_is_that_of_the_last_of_two_updates_around_a_resize(lines):
    async with (app := App()).run_test() as pilot:
        await app.mount(paragraph := Paragraph("one"))
        await pilot.pause()
        paragraph.update("\n".join("1234"))
        app.screen._refresh_layout(app.size - (1, 0))
        paragraph.update("\n".join("x" * lines))
        app.screen._refresh_layout(app.size - (1, 0))
        await pilot.pause()
        app.screen._refresh_layout(app.size - (1, 0))
        assert paragraph.size.height == lines
