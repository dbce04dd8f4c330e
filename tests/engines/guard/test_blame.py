"""Answers as the probe gives them, for what cannot be had without GPUs or many nodes."""

import pytest

from benchmarks.guard import stalled_job
from engines.guard.answers import Answer
from engines.guard.blame import blame

WAIT = [("model.py", 9, "step", "work.wait()")]
ITEM = [("model.py", 12, "step", "loss.item()")]
READ = [("data.py", 3, "read", "shard.read()")]


def blamed(answers, is_stalled=True, **options):
    found = blame(answers, is_stalled=is_stalled, **options)
    return found.fault, found.culprits


@pytest.mark.parametrize("culprit", [0, 7, 29, 63])
def test_the_chain_of_waits_leads_past_the_bystanders(culprit):
    assert blamed(stalled_job(64, culprit)) == ("stuck", [culprit])


@pytest.mark.parametrize(("stack", "fault"), [(READ, "stuck"), (ITEM, "device")])
def test_under_nccl_all_the_others_stand_at_a_synchronisation(stack, fault):
    answers = stalled_job(64, 5)
    for each in answers:
        each.stack = stack if each.rank == 5 else ITEM
    assert blamed(answers) == (fault, [5])


def test_a_rank_in_a_wait_that_is_not_recorded_is_a_bystander():
    answers = stalled_job(64, 5)
    answers[5].stack = [("p2p.py", 1, "exchange", "request.wait()")]
    assert blamed(answers) == ("unknown", [])
    answers[40].pending, answers[40].stack = [], READ
    assert blamed(answers) == ("stuck", [40])


def test_two_ranks_that_stand_apart_cannot_be_told_from_each_other():
    answers = stalled_job(64, 5)
    answers[4].pending, answers[4].stack = [], [("lock.py", 1, "poll", "time.sleep(1)")]
    answers[4].groups = answers[5].groups
    assert blame(answers, is_stalled=True).suspects == [4, 5]
    assert blamed(answers) == ("unknown", [])


def test_a_node_that_does_not_answer_is_blamed_unless_half_do_not():
    answers = stalled_job(64, 8)
    assert blamed([each for each in answers if each.rank // 8 != 1]) == ("gone", [*range(8, 16)])
    assert blamed(answers[32:]) == ("unknown", [])


def test_a_short_wait_and_a_compilation_are_no_fault():
    answers = stalled_job(64, 5)
    for each in answers:
        each.waited_s, each.usual_gap_s = 20, 15
    assert blamed(answers, is_stalled=False) == ("none", [])
    answers[5].stack = [("/lib/torch/_inductor/scheduler.py", 1, "fuse", "pass"), *READ]
    assert blamed(answers) == ("pause", [])


@pytest.mark.parametrize(
    ("busy", "stages", "slow"),
    [
        ([(0.3, 0.3), (0.9, 0.9), (0.3, 0.3), (0.3, 0.3)], 1, [1]),
        ([(0.3, 0.3), (0.9, 0.9)], 1, [1]),
        ([(0.3, 0.3), (0.9, 0.3), (0.3, 0.3), (0.3, 0.3)], 1, []),
        ([(0.02, 0.02), (0.1, 0.1), (0.02, 0.02), (0.02, 0.02)], 1, []),
        ([(0.3, 0.3), (0.3, 0.3), (0.9, 0.9), (0.9, 0.9)], 2, []),
    ],
    ids=["slow", "of two", "once", "all wait", "uneven stages"],
)
def test_who_is_slow(busy, stages, slow):
    answers = [
        Answer(n, "n1", is_probed=True, advanced=50, busy=[*own]) for n, own in enumerate(busy)
    ]
    assert blamed(answers, False, stage_of=lambda rank: rank * stages // len(busy))[1] == slow


@pytest.mark.parametrize(("world", "culprits"), [(2, []), (3, [1])])
def test_in_a_mismatch_with_no_history_the_majority_is_right(world, culprits):
    groups = {"0": {"ranks": [[0, world, 1]], "purpose": "default_pg", "last": 1}}
    calls = [[("0", 1, "barrier" if rank == 1 else "broadcast", "")] for rank in range(world)]
    answers = [
        Answer(rank, "n1", is_probed=True, stack=WAIT, groups=groups, recent=own, pending=own)
        for rank, own in enumerate(calls)
    ]
    assert blamed(answers) == ("mismatch", culprits)
