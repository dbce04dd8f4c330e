import math
import random

from hypothesis import given
from hypothesis import strategies as st

from engines.logs.formats.megatron import line_parser, shapes
from tests.support import iteration_line, read_text

ODD = [
    lambda line: line,
    lambda line: line.replace("|\n", "| mtp_1 loss: 1.5E-31 |\r\n"),
    lambda line: line.replace("|\n", "| mtp_2 loss: 1.5E-31 |\r\n"),
    lambda line: line.replace("grad norm: 1.250", "grad norm: -1.25"),
    lambda line: line.replace(" | global", "/ 9 | global"),
    lambda line: line.rstrip("\n"),
    lambda line: "[Rank 1] (after 1 iterations) memory (MB) | allocated: 1.0" + line,
    lambda line: "é" + line + "chatter |\n",
]
STEP = st.tuples(st.none() | st.floats(0, 1e30), st.integers(1, 30_000), st.sampled_from(ODD))


@given(st.lists(STEP, max_size=8), st.randoms())
def test_lines_read_in_bulk_give_what_they_give_singly(kinds, chance):
    lines = [
        odd(iteration_line(chance.randrange(90, 99), loss and loss * scale, step_ms=tenths / 10))
        for loss, tenths, odd in kinds
        for scale in (1, 0.9, 0.8, 0.7, 0.6)
    ]
    chance.shuffle(lines)
    text = "".join(lines)
    singly = [row for line in text.split("\n") for row in line_parser.iterations(line)]
    assert repr(read_text(text).parser.tables()["iterations"]) == repr(singly)


def test_ordinary_lines_are_read_in_bulk():
    block = "".join(iteration_line(n) + "chatter\n" for n in range(20, 90)).encode()
    (alike,), gaps, _ = shapes.read(block, lambda name: name == "iteration")
    assert alike.columns["iteration"].tolist() == list(range(20, 90))
    assert {block[start:stop] for start, stop in zip(*gaps, strict=True)} == {b"chatter\n"}


def test_no_spike_dip_or_nan_is_lost_from_a_long_run():
    chance = random.Random(0)
    special = {7_777: 9.5, 31_337: 0.25, 40_000: None, 59_000: 8.5}
    losses = (special.get(n, 2 + chance.random()) for n in range(60_000))
    scan = read_text("".join(iteration_line(n, loss) for n, loss in enumerate(losses)))
    kept = dict(scan.parser.charts[0].curves["train"].points)
    assert len(kept) <= 2048
    assert math.isnan(kept.pop(40_000))
    assert [kept[n] for n in (7_777, 31_337, 59_000)] == [9.5, 0.25, 8.5]


def test_a_restart_within_a_long_run_replaces_the_steps_that_it_repeats():
    first = (iteration_line(n, 9.0 if n == 9_000 else 2.0) for n in range(10_000))
    second = (iteration_line(n, 3.0) for n in range(8_000, 8_500))
    points = read_text("".join([*first, *second])).parser.charts[0].curves["train"].points
    assert {loss for n, loss in points if n >= 8_000} == {3}
    assert points[-1][0] == 8_499
