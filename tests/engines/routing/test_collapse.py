import random

import pytest

from engines.routing import collapse
from engines.routing.history import Balance

EXPERTS = 32


def counts(chance, hot=1.0, dead=0):
    shares = [hot, *[1.0] * (EXPERTS - 1 - dead), *[0] * dead]
    return [round(1000 * share * chance.uniform(0.85, 1.15)) for share in shares]


def alerted(course, steps=300, total=1000, layers=6):
    """At any step. `course` gives a layer's load at a step."""
    chance, balance, found = random.Random(0), Balance(), {}
    for step in range(2, steps, 2):
        tokens = {n: counts(chance, *course(step, n)) for n in range(1, layers + 1)}
        balance.count(step, tokens)
        for alert in collapse.alerts(balance, 2, total):
            found.setdefault(alert.layer, (step, alert.step))
    return found


def test_a_collapse_is_named_soon_and_dated():
    found = alerted(lambda step, layer: (6,) if layer == 4 and step >= 150 else ())
    assert found == {4: (168, 150)}


@pytest.mark.parametrize(
    ("course", "layers"),
    [
        (lambda step, layer: (1 + 12 / (1 + step / (5 * layer)),), set()),
        (lambda step, layer: (8, 10) if layer == 2 and 4 < step < 24 else (), set()),
        (lambda step, layer: (8, 10) if layer == 2 and 150 < step < 160 else (), set()),
        (lambda step, layer: (3.5,) if layer == 1 else (), set()),
        (lambda step, layer: (3.5,) if step > 150 else (), set()),
        (lambda step, layer: (8, 12) if layer == 5 else (), {5}),
        (lambda step, layer: (8, 12) if step > 150 else (), {1, 2, 3, 4, 5, 6}),
        (lambda step, layer: (8, 12) if 50 < step < 120 else (), set()),
        (lambda step, layer: (1, 14) if layer == 3 and step > 150 else (), {3}),
    ],
    ids=[
        *("settling", "first steps", "burst", "always uneven", "new data", "never even"),
        *("all die", "all are uneven at first", "many die and none is overloaded"),
    ],
)
def test_what_counts_as_a_collapse(course, layers):
    assert alerted(course, steps=220).keys() == layers


def test_with_four_experts_a_layer_stands_out_by_less():
    balance = Balance()
    for step in range(1, 61):
        balance.count(step, {1: [145, 85, 85, 85], 2: [200, 200, 0, 0], 3: [85, 145, 85, 85]})
    assert [alert.layer for alert in collapse.alerts(balance, 2, 60)] == [2]


def test_a_layer_that_is_slow_to_settle_is_no_collapse():
    """As a healthy seed of tiny-moe was."""
    balance = Balance()
    for step in range(1, 151):
        hot = round(100 * (1.35 + 0.55 * 0.975 ** abs(step - 28)))
        balance.count(step, {1: [hot, 100, 100, 200 - hot], 2: [118, 94, 94, 94]})
        assert not collapse.alerts(balance, 2, 150)


def test_early_in_a_long_run_imbalance_is_ordinary():
    assert not alerted(lambda step, layer: (5,) if layer == 3 and step > 80 else (), total=100_000)


@pytest.mark.parametrize("scale", [1, 0.01, 8])
def test_without_counts_the_auxiliary_loss_serves(scale):
    chance, balance = random.Random(0), Balance()
    for step in range(10, 1000, 10):
        for layer in range(1, 9):
            rise = (step - 600) / 200 if layer == 7 and step > 600 else 0
            balance.aux_loss.add(step, layer, scale * (1 + 5 / step + rise + chance.random() / 30))
        if step == 600:
            assert not collapse.alerts(balance, None, 1000)
    assert [alert.layer for alert in collapse.alerts(balance, None, 1000)] == [7]
