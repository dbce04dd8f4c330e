import random

import pytest

from engines.logs.metrics import drift
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve


def alerts(name, value, steps):
    curve, chance = Curve(), random.Random(steps)
    for step in range(1, steps + 1):
        curve.add(step, value(step / steps, chance))
    return drift.alerts([Chart(name, name, {"train" if name == "Loss" else "norm": curve})])


def loss(done, chance):
    return 2 + 0.3 / (done + 0.03) ** 0.5 + chance.gauss(0, 0.02)


def norm(done, chance):
    return 0.2 + 0.002 / done + chance.expovariate(30)


@pytest.mark.parametrize("steps", [300, 10_000])
@pytest.mark.parametrize(
    ("name", "value", "drifts"),
    [
        ("Loss", loss, False),
        ("Loss", lambda d, c: loss(d, c) + max(0, d - 0.6), True),
        ("Loss", lambda d, c: loss(d, c) + 3 * (c.random() < 0.05 * d), False),
        ("Loss", lambda d, c: loss(d, c) + (d > 0.8) * 10 * (1 - d) ** 2, False),
        ("Loss", lambda d, c: c.gauss(0.01 * d, 0.01), False),
        ("Grad", norm, False),
        ("Grad", lambda d, c: norm(d, c) * (1 + 0.6 * d), False),
        ("Grad", lambda d, c: norm(d, c) * (1 + 20 * max(0, d - 0.6)), True),
        ("Grad", lambda d, c: norm(d, c) * (1 + 5 * max(0, d - 0.6)), True),
    ],
    ids="falls rises spikes recovers policy steady late_rise grows triples".split(),
)
def test_only_a_lasting_rise_is_a_drift(name, value, drifts, steps):
    found = alerts(name, value, steps)
    assert [alert.kind for alert in found] == ["drift"] * drifts
    assert all(0.5 * steps < alert.step < 0.8 * steps for alert in found)


def test_a_late_drift_in_a_long_run_is_seen():
    assert alerts("Loss", lambda d, c: loss(d, c) + 10 * max(0, d - 0.97), 20_000)
