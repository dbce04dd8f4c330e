import math

from engines.logs.metrics.curve import Curve


def test_a_long_series_stays_small_and_keeps_its_spikes():
    special = {777: 99.0, 31_337: -5.0, 40_000: math.nan}
    curve = Curve()
    for x in range(100_000):
        curve.add(x, special.get(x, 1 + math.sin(x)))
    kept = dict(curve.points)
    assert len(kept) <= 2048
    assert (kept[777], kept[31_337]) == (99, -5)
    assert math.isnan(kept[40_000])
    assert list(kept) == sorted(kept)
    assert {0, 99_999} <= kept.keys()


def test_a_restart_replaces_the_steps_that_it_repeats():
    curve = Curve()
    for point in [(1, 5), (2, 4), (3, 9), (2, 3)]:
        curve.add(*point)
    assert curve.points == [(1, 5), (2, 3)]
