import pytest

from engines.guard.stalls import OUTSIDE_TRAINING_S, Stalls
from engines.logs.metrics.timing import Pause, StepTiming

SAVING, SAVED = b"saving checkpoint at iteration 20\n", b"successfully saved checkpoint\n"


def limit(tail=b"", stall_s=5, **facts):
    usual = {
        "done": 20,
        "total": 99,
        "stride": 1,
        "step_times": [2],
        "offset": 1,
        "is_training": True,
    }
    stalls = Stalls(stall_s, is_a_trainer=True, active=0)
    stalls.see(0, StepTiming(**usual | facts), tail, 0, None)
    return stalls.limit_s


def test_limits_between_steps():
    assert (limit(), limit(stall_s=None), limit(stall_s=None, step_times=[60], stride=10)) == (
        5,
        32,
        1800,
    )
    assert (limit(SAVING), limit(SAVING + SAVED)) == (245, 5)
    assert limit(SAVING, checkpoint=Pause(longest_s=100)) == 365
    assert limit(b"> compiling fused kernels") == limit(done=99) == OUTSIDE_TRAINING_S


def test_an_evaluation_is_awaited_though_it_prints_nothing():
    assert limit(evaluation=Pause(every=10), evaluation_steps=500) == 2005
    assert limit(b" validation loss at iteration 20", evaluation=Pause(every=10)) == 5
    assert limit(evaluation=Pause(every=7)) == 5


def test_a_checkpoint_that_grows_is_a_sign_of_life():
    stalls, timing = Stalls(5, True, 0), StepTiming(1, 9, offset=1, is_training=True)
    for now, written, active in [(1, None, 1), (4, 100, 4), (8, 100, 4), (9, 105, 9)]:
        stalls.see(now, timing, b"", 0, written)
        assert stalls.active == active


@pytest.mark.parametrize(
    ("stall_s", "tail", "expected"),
    [
        (None, b"step 1\nstep 2\nstep 3\n", None),
        (5, b"step 8 0.5\nstep 9 0.25\nstep 10 1e-3\n", 5),
        (5, b"[Rank 0] ready\n[Rank 1] ready\n[Rank 2] ready\n", OUTSIDE_TRAINING_S),
    ],
)
def test_a_program_of_no_known_format(stall_s, tail, expected):
    stalls = Stalls(stall_s, is_a_trainer=False, active=0)
    stalls.see(0, None, tail, len(tail), None)
    assert stalls.limit_s == expected
