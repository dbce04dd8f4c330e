import math

import numpy as np
import pytest

from engines.logs.metrics.history import STEP, History, Series


@pytest.mark.parametrize("span", [10**6, 54_321, 999, 50, 3])
def test_one_step_in_a_million_shows_at_any_zoom(span):
    values = np.ones(10**6)
    values[777_777], values[777_778] = 9, np.inf
    series = Series.of(np.arange(10.0**6), values)
    points = series.outline(777_777 - span, 777_777 + span, 40)
    assert (777_777, 9) in points
    assert [x for x, y in points if math.isnan(y)] == [777_778]
    assert len(points) <= 83


def test_a_restart_replaces_the_steps_that_it_goes_over():
    history = History()
    history.extend({STEP: np.array([1.0, 2, 3, 2, 3, 4]), "loss": np.arange(6.0)})
    before = history.columns()
    history.extend({STEP: np.array([4.0, 5]), "loss": np.array([7.0, 8]), "new": np.ones(2)})
    columns = history.columns()
    assert columns["loss"].tolist() == [0, 3, 4, 7, 8]
    assert np.isnan(columns["new"]).tolist() == [True] * 3 + [False] * 2
    assert before["loss"].tolist() == [0, 3, 4, 5]
