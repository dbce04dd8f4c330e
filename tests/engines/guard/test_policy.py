import pytest

from engines.guard.journal import Event
from engines.guard.policy import decide


def failed(kind, text="", step=5, host=None, checkpoint=4):
    failure = {"kind": kind, "text": text, "host": host}
    return Event("failed", "", step=step, checkpoint=checkpoint, failure=failure)


def after(*failures):
    return [
        e for each in failures for e in (each, Event("restarted", "", checkpoint=each.checkpoint))
    ]


@pytest.mark.parametrize(
    ("first", "second", "gives_up"),
    [
        (
            failed("exception", "[rank1]: KeyError: <A at 0x7f1>"),
            failed("exception", "KeyError: <A at 0x7e2>"),
            True,
        ),
        (failed("exception", "KeyError: 1"), failed("exception", "KeyError: 1", step=6), False),
        (failed("exception", "KeyError: 1"), failed("exception", "OSError: 1"), False),
        (
            failed("gpu_oom", "OutOfMemoryError: 1.2 GiB"),
            failed("gpu_oom", "OutOfMemoryError: 3.4 GiB"),
            True,
        ),
        (failed("nan", "at 10:00"), failed("nan", "later"), True),
        (failed("killed"), failed("killed"), False),
    ],
)
def test_only_what_would_repeat_is_given_up(first, second, gives_up):
    assert bool(decide(second, after(first), 3).refusal) == gives_up


def test_a_newer_checkpoint_starts_the_count_anew():
    earlier = after(*[failed("killed")] * 3)
    assert "3 restarts in a row" in decide(failed("killed"), earlier, 3).refusal
    assert decide(failed("killed", checkpoint=8), earlier, 3).refusal is None


def test_a_host_goes_for_its_hardware_or_when_it_is_blamed_again():
    hang = failed("hang", host="n2")
    assert decide(failed("gpu_fault", host="n2"), [], 3).without_host == "n2"
    assert decide(hang, after(failed("hang", host="n1")), 3).without_host is None
    assert decide(hang, after(hang), 3).without_host == "n2"
