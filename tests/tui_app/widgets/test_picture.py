import random
from itertools import pairwise

import numpy as np
import pytest
from rich.color import Color, ColorSystem

from engines.logs.metrics.history import Series
from tui_app.widgets import scales
from tui_app.widgets.charts import COLOURS, RunChart, View
from tui_app.widgets.picture import Picture


def drawn(ys, size=(80, 10), window=None, **view):
    series = Series.of(np.arange(1.0, len(ys) + 1), np.array(ys, float))
    extent = window or (1, max(2, len(ys)))
    chart = RunChart("Loss", "Loss", {}, View(window=window, **view), extent, {"train": series})
    picture = Picture(chart, *size)
    return picture, ["".join(text for text, _ in row) for row in picture.rows()]


@pytest.mark.parametrize("spike", [40_000, 612_345, 1_000_000])
@pytest.mark.parametrize("view", [{}, {"is_log": True}, {"smoothing": 1000}])
def test_one_step_in_a_million_shows_at_any_zoom(spike, view):
    """The first lies where the whole curve is off the scale."""
    loss = 2 + 30 / np.arange(1, 1_000_001) ** 0.35
    loss += np.random.default_rng(0).normal(0, 0.01, len(loss))
    loss[spike - 1] += 0.5
    for window in (None, *((max(1, spike - n), min(10**6, spike + n)) for n in (10**5, 500, 30))):
        picture, rows = drawn(loss, window=window, **view)
        if spike not in picture.outliers:  # it is within the scale, and far above the curve
            first, last = window
            at = rows[0].index(rows[0].lstrip(" .0123456789")[0]) + 1
            at += int((spike - first) / (last - first) * picture.columns)
            assert sum(row[at] != " " and row[at - 1] == row[at + 1] == " " for row in rows) >= 2


def test_ticks_are_round_and_equally_many_rows_apart():
    chance = random.Random(0)
    for _ in range(500):
        size, rows = 10 ** chance.uniform(-9, 12), chance.randint(2, 50)
        low = size * chance.uniform(-1, 3)
        high = low + size * 10 ** chance.uniform(-3.5, 1)
        scale = scales.linear(low, high, rows)
        row = (scale.high - scale.low) / rows
        assert scale.low <= low < high <= scale.high
        assert rows < 5 or scale.high - scale.low < 2.1 * (high - low)
        places = [(scale.high - tick) / row - 0.5 for tick in scale.ticks]
        assert places == pytest.approx([*map(round, places)], abs=1e-3)
        assert len({round(a - b) for a, b in pairwise(places)}) == 1
        assert len({*scale.ticks.values()}) == len(scale.ticks)


@pytest.mark.parametrize(
    ("first", "last", "axis", "labels"),
    [
        (1, 50_000, "step", ["10k", "20k", "30k", "40k", "50k"]),
        (612_340, 612_350, "step", ["612,340", "612,345", "612,350"]),
        (1e9, 2e12, "tokens", ["500B", "1T", "1.5T", "2T"]),
        (518_400, 518_420, "time", ["6d", "6d5s", "6d10s", "6d15s", "6d20s"]),
    ],
)
def test_the_labels_along_a_run(first, last, axis, labels):
    assert [*scales.along(first, last, 45, axis).ticks.values()] == labels


@pytest.mark.parametrize(
    "ys",
    [[], [0], [0] * 50, [np.nan] * 3, [-1, 0, 1], [1e-300, 2e-300], [1, 1e29, np.inf], [1e15] * 9],
)
@pytest.mark.parametrize("is_log", [False, True])
def test_any_values_are_drawn_within_any_size(ys, is_log):
    for width, height in ((80, 10), (30, 4), (20, 1), (3, 0)):
        _, rows = drawn(ys, (width, height), is_log=is_log, cursor=1)
        assert len(rows) == max(1, height)
        assert width < 30 or max(map(len, rows)) <= width


def test_a_first_validation_or_an_early_crash_does_not_set_the_scale():
    series = {
        "train": Series.of_points([(n, 2 + 1 / n + n % 2 / 100) for n in range(1, 1001)]),
        "validation": Series.of_points([(0, 11), (500, 2.1), (1000, 2.05)]),
        "crashed": Series.of_points([(n, 5 - n / 100) for n in range(1, 100)]),
    }
    low, high, _ = Picture(RunChart("Loss", "Loss", {}, View(), (0, 1000), series), 80, 10).scale
    assert 1.9 < low < 2.05 < high < 2.2


def test_the_last_label_is_whole():
    assert drawn(range(5000))[1][-1].endswith(" 5k")


def test_twelve_colours_stay_apart_in_256():
    assert len({Color.parse(c).downgrade(ColorSystem.EIGHT_BIT).number for c in COLOURS}) == 12
