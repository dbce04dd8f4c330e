import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.app import App

from engines.spans import Lane, Span, Track
from tui_app.widgets.timeline import Timeline
from tui_app.widgets.timeline_rows import Look

LOOKS = {
    "work": Look("work", "█", "cyan"),
    "copy": Look("copy", "▒", "yellow"),
    "miss": Look("miss", "✗", "red", is_mark=True),
}


class Showing(App):
    def __init__(self, lanes, end, boundaries=()):
        super().__init__()
        self.timeline = Timeline(LOOKS, boundary="step")
        self.timeline.show(lanes, end, boundaries)

    def compose(self):
        yield self.timeline

    @property
    def lines(self):
        return self.timeline.render().plain.splitlines()

    @property
    def view(self):
        window = self.timeline.window
        return pytest.approx((window.start, window.start + window.length))


async def test_it_reads_without_colour():
    first = [Span(0, 1, "work", "[b]one"), Span(1, 2, "work", "a.very.long.path")]
    second = [Span(3, 3, "miss"), Span(0.5, 1.5, "copy", "专\x1b"), Span(2.21, 2.22, "work")]
    app = Showing([Lane("a", first), Lane("b", second, [Span(3.5, 4, "work")])], 4, [2.5])
    async with app.run_test(size=(43, 6)):
        assert app.lines == [
            ">a ▐[b]one███▐…path████·····│··············",
            " b ·····▏?␛▒▒▒▒▒▒▒·······╷··│····✗····▐████",
            "   ┴0 s────────────────┴2 s────────────────",
            " █ work  ▒ copy  ✗ miss  · idle  ╷ brief  │ step",
        ]


async def test_a_crowded_row_keeps_the_proportions():
    spans = [Span(n, n + 0.5, "work") for n in range(50_000)]
    spans += [Span(n + 0.5, n + 0.7, "copy") for n in range(50_000)]
    app = Showing([Lane("a", spans)], 50_000, range(50_000))
    async with app.run_test(size=(103, 4)):
        row = app.lines[0]
        assert [row.count(fill) for fill in "█▒│"] == pytest.approx([50, 20, 0], abs=1)


async def test_a_mark_at_the_very_end():
    app = Showing([Lane("a", [Span(0, 3, "work"), Span(3, 3, "miss")])], 3)
    async with app.run_test(size=(20, 4)):
        assert app.lines[0].endswith("█✗")


async def test_zooming_panning_and_following():
    spans = [Span(0, 8, "work")]
    app = Showing([Lane("a", spans)], 8)
    async with app.run_test(size=(43, 4)) as pilot:
        await pilot.press("plus", "plus")
        assert app.view == (6, 8)
        spans.append(Span(8, 9, "copy"))
        app.timeline.show([Lane("a", spans)], 9)
        assert app.view == (7, 9)
        assert app.lines[0].endswith("█▏" + "▒" * 19)
        await pilot.press("h", "h")
        app.timeline.show([Lane("a", spans)], 10)
        assert app.view == (6, 8)
        for key, view in [("g", (0, 2)), ("h", (0, 2)), ("G", (8, 10)), ("minus", (6, 10))]:
            await pilot.press(key)
            assert app.view == view
        await pilot.press("0")
        app.timeline.show([Lane("a", [])], 12)
        assert app.view == (0, 12)
        assert "█" not in app.lines[0]


async def test_stepping_through_spans_parts_and_lanes():
    lanes = [
        Lane(f"l{n}", [Span(0, 1.5, "work", f"first {n}"), Span(7, 7, "miss", f"last {n}")])
        for n in range(5)
    ]
    app = Showing(lanes, 8, [2, 6])
    async with app.run_test(size=(60, 4)) as pilot:
        for key, view in zip("]]]][", [(0, 2), (2, 6), (6, 8), (6, 8), (2, 6)], strict=True):
            await pilot.press(key)
            assert app.view == view
        await pilot.press("full_stop")
        assert app.lines[-1] == " 1-2 of 5  ✗ miss at 7.000 s  last 0"
        assert app.view == (4, 8)
        await pilot.press("comma", "comma", "j", "j", "j")
        assert app.lines[-1] == " 3-4 of 5  █ work at 0 µs for 1.500 s  first 3"
        assert app.lines[1].startswith(">l3 ▐first 3")


@pytest.mark.parametrize("size", [(1, 1), (8, 2), (200, 3)])
async def test_any_size_and_an_empty_trace(size):
    app = Showing([Lane("a long name, longer than most", [])], 0)
    async with app.run_test(size=size) as pilot:
        await pilot.press(*["plus"] * 3, "l", "full_stop", "minus", "j")
        assert len(app.lines) == 3


@given(st.lists(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)))), st.integers(0, 60))
def test_a_track_takes_spans_in_any_order(batches, until):
    track, every = Track(), []
    for batch in batches:
        every += (spans := [Span(start, start + length, "") for start, length in batch])
        track.extend(spans)
    assert track.spans == sorted(every)
    assert track.covered(until) == sum(max(0, min(s.end, until) - s.start) for s in every)
