"""The process group's timeout limits a sync, and never a task."""

import time
from datetime import timedelta

import pytest

from engines.dts import DistributedTaskScheduler, SchedulerError
from tests.engines.dts.ranks import dist, on_ranks, signal, torch, wait_for

pytestmark = pytest.mark.slow
barrier = dist.barrier  # as if imported by name, which the scheduler cannot intercept


def impatient():
    barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    return DistributedTaskScheduler(None, policy="static")


def a_long_task(_):
    scheduler = impatient()
    scheduler.submit(int, sync_fn=lambda *_: barrier())
    scheduler.submit(lambda: time.sleep(4) or "late")
    results = [record.result for record in scheduler.run()]
    return results, dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.seconds


def test_a_task_may_outlast_it_while_another_rank_waits_in_a_sync():
    assert on_ranks(2, a_long_task) == [([0, "late"], 1)] * 2


def a_lone_collective(rank, in_a_sync):
    def lone(*_):
        return barrier() if rank == 1 else None

    scheduler = impatient()
    if in_a_sync:
        scheduler.submit(int, sync_fn=lone)
    else:
        scheduler.submit(lone, parallel=False)
    with pytest.raises(SchedulerError) as caught:
        scheduler.run()
    signal(f"ended {rank}")
    wait_for("ended 1")
    return str(caught.value), caught.value.rank, caught.value.task_id


@pytest.mark.parametrize(
    ("in_a_sync", "words"), [(True, "timeout of 1 s on rank 1"), (False, "Timed out")]
)
def test_a_collective_that_no_rank_joins_times_out_and_is_no_death(in_a_sync, words):
    for message, *blame in on_ranks(2, a_lone_collective, in_a_sync):
        assert words in message
        assert blame == [1, "t0"]
