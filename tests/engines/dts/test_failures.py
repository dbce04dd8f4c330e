"""A failure ends every rank and names its cause. A hang fails these tests, through `outcomes`."""

import os
import time
from signal import SIGKILL, SIGSTOP

import pytest

from engines.dts import DistributedTaskScheduler, SchedulerError
from tests.engines.dts.ranks import dist, layers, on_ranks, signal, torch, wait_for

FOR_GOOD_S = 600


def failure(scheduler):
    with pytest.raises(SchedulerError) as caught:
        scheduler.run()
    error = caught.value
    return str(error), error.rank, error.task_id, type(error.__cause__).__name__


def busy(name):
    signal(name)
    while True:
        try:
            time.sleep(FOR_GOOD_S)
        except Exception:
            continue


def explode():
    raise ValueError("bad scale")


def test_on_one_rank():
    scheduler = DistributedTaskScheduler(layers(1))
    scheduler.submit(explode, dependencies=["0"])
    message = "task t0 (explode on 0) failed on rank 0: ValueError: bad scale"
    assert failure(scheduler) == (message, 0, "t0", "ValueError")


def raises_while_others_work(_):
    scheduler = DistributedTaskScheduler(layers(2, width=200), policy="static")
    scheduler.submit(int, dependencies=["0"], sync_fn=lambda *_: None)
    scheduler.submit(lambda: wait_for("busy") or explode(), dependencies=["1"])
    scheduler.submit(busy, ("busy",))
    failed = failure(scheduler)
    scheduler.submit(int, ("7",))
    dist.all_reduce(count := torch.ones(1))
    return failed, scheduler.run()[0].result, count.item()


@pytest.mark.parametrize("store", ["file", "tcp"])
def test_a_task_that_raises_stops_the_others_and_the_group_lives_on(store):
    for rank, (failed, again, count) in enumerate(
        on_ranks(3, raises_while_others_work, store=store)
    ):
        message, *blame, cause = failed
        assert message.endswith("on 1) failed on rank 1: ValueError: bad scale")
        assert message.startswith("task t1 " if rank == 1 else "stopped by another rank: task t1 ")
        assert (blame, cause) == ([1, "t1"], "ValueError" if rank == 1 else "NoneType")
        assert (again, count) == (7, 3)


def raises_while_others_are_in_a_collective(rank, how):
    def collective(*_):
        explode() if rank == 1 else dist.barrier()

    scheduler = DistributedTaskScheduler(None)
    if how == "for all":
        scheduler.submit(collective, parallel=False)
    else:
        scheduler.submit(int, sync_fn=collective, overlap_sync=how == "overlapped")
    failed = failure(scheduler)
    signal(f"ended {rank}")
    wait_for("ended 0")  # so that it is not this rank's exit that frees the other
    return failed[:3]


@pytest.mark.parametrize("how", ["sync_fn", "overlapped", "for all"])
def test_ranks_are_freed_from_a_collective_that_one_has_left(how):
    for message, *blame in on_ranks(2, raises_while_others_are_in_a_collective, how):
        assert "failed on rank 1: ValueError: bad scale" in message
        assert ("the sync of task t0" in message) == (how != "for all")
        assert blame == [1, "t0"]


def one_is_lost(_, victim, number):
    def work(index):
        if index != victim:
            busy(f"busy {index}")
        wait_for(f"busy {1 - victim}")
        os.kill(os.getpid(), number)

    timeout_s = 1.5 if number == SIGSTOP else FOR_GOOD_S
    scheduler = DistributedTaskScheduler(None, policy="static", timeout_s=timeout_s)
    for index in range(dist.get_world_size()):
        scheduler.submit(work, (index,))
    return failure(scheduler)[:3]


@pytest.mark.parametrize("store", ["file", "tcp"])
def test_a_rank_that_dies_is_named_with_its_task(store):
    first, _, third = on_ranks(3, one_is_lost, 1, SIGKILL, store=store, lost=[1])
    assert first == third
    assert "rank 1 died in task t1 " in first[0]
    assert first[1:] == (1, "t1")


def test_the_death_of_the_rank_that_hosts_the_store():
    message, rank, _ = on_ranks(2, one_is_lost, 0, SIGKILL, store="tcp", lost=[0])[1]
    assert "rank 0 or its launcher died, probably in task t0 " in message
    assert rank == 0


@pytest.mark.slow
def test_a_frozen_rank():
    message, *blame = on_ranks(2, one_is_lost, 1, SIGSTOP, store="tcp", lost=[1])[0]
    assert "rank 1 has been silent for 1.5 s in task t1" in message
    assert blame == [1, "t1"]


def dies_in_a_sync(rank):
    scheduler = DistributedTaskScheduler(None)
    scheduler.submit(int, sync_fn=lambda *_: os._exit(1) if rank == 1 else dist.barrier())
    return failure(scheduler)[:2]


def test_a_death_is_blamed_rather_than_the_collective_that_it_broke():
    for message, rank in filter(None, on_ranks(3, dies_in_a_sync, lost=[1])):
        assert "rank 1 died" in message
        assert rank == 1


def never_comes(rank):
    dist.barrier()
    return os._exit(1) if rank == 1 else failure(DistributedTaskScheduler(None))[:2]


def test_a_rank_that_dies_before_the_run():
    assert on_ranks(2, never_comes, lost=[1])[0] == (
        "rank 1 died, or did not call run() in time",
        1,
    )


def disagreements(rank):
    is_odd, found = rank == 2, []
    for usual, odd in [
        ({"args": (1,)}, {"args": (2,)}),
        ({"kwargs": {"a": {1: [torch.ones(2)]}}}, {"kwargs": {"a": {1: [torch.ones(3)]}}}),
        ({"dependencies": ["0"]}, {"dependencies": ["1"]}),
        ({}, {"sync_fn": print}),
        ({}, {"parallel": False}),
        ({}, None),
        (None, {}),
    ]:
        scheduler = DistributedTaskScheduler(layers(2))
        scheduler.submit(explode, (object(), {"b", "a"}))
        if (options := odd if is_odd else usual) is not None:
            scheduler.submit(explode, **options)
        found.append(failure(scheduler)[:3])
    return found


def test_ranks_that_submitted_different_work():
    first, *others = on_ranks(3, disagreements)
    assert others == [first, first]
    assert {found[1:] for found in first} == {(2, "t1")}
    assert first[0][0] == (
        "ranks submitted different work: task t1 is explode(1) [policy=queue] on rank 0,"
        " but explode(2) [policy=queue] on rank 2"
    )
    assert first[-2][0].endswith("but missing on rank 2")


def a_lone_collective(_):
    scheduler, barrier = DistributedTaskScheduler(None), dist.barrier
    scheduler.submit(lambda: dist.barrier())
    return failure(scheduler)[0], dist.barrier is barrier


def test_a_collective_in_a_shared_task_is_refused():
    for message, is_restored in on_ranks(2, a_lone_collective):
        assert "its barrier() would never return" in message
        assert is_restored


def exits(rank):
    scheduler = DistributedTaskScheduler(None, policy="static")
    scheduler.submit(exit, (3,))
    with pytest.raises(SchedulerError if rank else SystemExit) as caught:
        scheduler.run()
    return str(caught.value)


def test_an_exit_stays_an_exit_on_its_own_rank():
    own, other = on_ranks(2, exits)
    assert own == "3"
    assert other.endswith("failed on rank 0: SystemExit: 3")
