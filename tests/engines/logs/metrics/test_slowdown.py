import random
import re

import pytest

from engines.logs.metrics.slowdown import slowdown
from tests.support import iteration_line, read_text


def alert_for(times, batch=lambda _: 8):
    lines = (
        iteration_line(n, total=9999, step_ms=round(ms, 1)).replace(":     8 |", f": {batch(n)} |")
        for n, ms in enumerate(times, 1)
    )
    return slowdown(read_text("".join(lines)).parser.charts, 0)


def noisy(seed, *stretches):
    chance = random.Random(seed)
    return [ms * chance.uniform(0.95, 1.05) for count, ms in stretches for _ in range(count)]


@pytest.mark.parametrize(("before", "after"), [(20, 15), (300, 15), (20, 600), (3000, 600)])
def test_a_lasting_slowdown_is_named_with_its_start(before, after):
    said = alert_for(noisy(0, (1, 30_000), (before - 1, 1000), (after, 1500))).message
    start = re.match(r"Steps take 1.5 times as long since iteration (\d+):", said)[1]
    assert int(start) == pytest.approx(before + 1, rel=0.002)  # a long curve is thinned


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "stretches",
    [
        [(3000, 1000)],
        [(5, 9000), (60, 1000)],
        [(60, 1000), (5, 4000)],
        [(60, 1000), (30, 2000), (20, 1000)],
    ],
    ids=["steady", "warm-up", "hiccup", "recovered"],
)
def test_these_are_none(stretches, seed):
    assert alert_for(noisy(seed, *stretches)) is None


def test_nor_is_a_batch_that_grows():
    assert alert_for(noisy(0, (50, 1000), (50, 2000)), lambda n: 8 if n <= 50 else 16) is None
