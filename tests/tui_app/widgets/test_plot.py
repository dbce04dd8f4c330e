import math

import pytest
from textual.app import App

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from tests.tui_app.driving import User
from tui_app.widgets import plot
from tui_app.widgets.plot import Plot

LONG = [(step, 2 + 8 / step) for step in range(1, 1001)]


def chart(points):
    return Chart("Loss", "Loss", {"train": Curve([*points])})


class Plotting(App):
    def compose(self):
        yield Plot()


@pytest.mark.parametrize(
    ("later", "is_drawn_at_once"),
    [
        ([*LONG, (1001, 2.01)], False),
        ([*LONG, (1001, 4), (1002, 2.01)], True),
        ([*LONG, (1001, math.nan), (1002, 2.01)], True),
        ([*LONG, (1200, 2.01)], True),
        (LONG[:990], True),
    ],
    ids=["creeps", "spike", "NaN", "leap", "restart"],
)
async def test_only_what_would_not_show_waits_to_be_drawn(later, is_drawn_at_once, monkeypatch):
    monkeypatch.setattr(plot, "_CATCH_UP_S", 0.01)
    async with Plotting().run_test() as pilot:
        shown = pilot.app.query_one(Plot)
        shown.show(chart(LONG))
        shown.show(chart(later))
        assert (shown.points["train"][-1] == later[-1]) == is_drawn_at_once
        await User(pilot).until(lambda: shown.points["train"][-1] == later[-1])
