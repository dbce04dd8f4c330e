"""Who runs what and when, on real ranks."""

import logging
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

import engines
from engines.dts import DistributedTaskScheduler, summary
from tests.engines.dts.ranks import dist, layers, on_ranks, outcomes, signal, torch, wait_for


def nothing(*_):
    pass


def test_one_rank_does_not_sync_and_prints_no_speedup(caplog):
    synced = []
    with DistributedTaskScheduler(layers(1)) as scheduler:
        scheduler.submit(pow, (2,), {"exp": 5}, ["0"], lambda *_: synced.append(1))
        scheduler.submit(time.sleep, (0.01,), dependencies=[])
        first, second = scheduler.run()
    assert (first.task_id, first.executor_rank, first.result) == ("t0", 0, 32)
    assert second.exec_time_s >= 0.01
    assert (synced, first.sync_time_s, second.sync_time_s) == ([], 0, 0)
    (line,) = [record for record in caplog.records if "Summary" in record.getMessage()]
    assert line.levelno == logging.INFO
    assert line.getMessage().endswith("mode=single-rank")
    assert "speedup" not in caplog.text
    assert "not suitable" not in caplog.text


def test_a_second_run_takes_only_what_is_new():
    with DistributedTaskScheduler(layers(1)) as scheduler:
        scheduler.submit(str, (1,))
        scheduler.run()
        assert scheduler.run() == []
        scheduler.submit(str, (2,))
        assert [(record.task_id, record.result) for record in scheduler.run()] == [("t1", "2")]
    with pytest.raises(RuntimeError, match="closed"):
        scheduler.submit(nothing)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dependencies": ["0.missing"]}, "'0.missing' is not a module"),
        ({"dependencies": ["0.weight"]}, "'0.weight' is not a module"),
        ({"dependencies": [" "]}, "not a path"),
        ({"dependencies": [None]}, "not a path"),
        ({"cost": -1}, "cost is -1"),
        ({"cost": float("nan")}, "cost is nan"),
        ({"sync_fn": 3}, "must be functions"),
    ],
)
def test_a_bad_submission_is_refused_at_once(options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        DistributedTaskScheduler(layers(1)).submit(nothing, **options)


@pytest.mark.slow
def test_it_needs_nothing_but_torch():
    others = ["numpy", "pydantic", "psutil", "tomlkit", "platformdirs", "safetensors", "rich"]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({[*others, "ahocorasick_rs", "re2"]}))
from engines.dts import DistributedTaskScheduler
scheduler = DistributedTaskScheduler(None)
scheduler.submit(int)
scheduler.run()
"""
    root = Path(engines.__file__).parents[1]
    assert b"Summary: tasks=1 " in subprocess.check_output(
        [sys.executable, "-c", program], cwd=root
    )


@pytest.mark.parametrize(
    ("exec_s", "sync_s", "wall_s", "speedup", "is_suitable"),
    [
        (10, 1, 11, "0.9091", True),
        (2, 10, 12, "0.1667", False),
        (3, 3, 6, "0.5000", False),
        (0, 0, 0, "0.0000", True),
        (0, 1, 1, "0.0000", True),
    ],
)
def test_the_figures_of_the_summary(exec_s, sync_s, wall_s, speedup, is_suitable):
    timings = [(0, exec_s / 4, sync_s / 2), (1, exec_s * 3 / 4, sync_s / 2)]
    assert summary.line(timings, rank=0, world_size=2, wall_s=wall_s, mode="static") == (
        f"Summary: tasks=2 world_size=2 rank=0 my_tasks=1 exec_s={exec_s:.4f}"
        f" my_exec_s={exec_s / 4:.4f} sync_s={sync_s:.4f} my_sync_s={sync_s / 2:.4f}"
        f" t_run_wall_s={wall_s:.4f} speedup={speedup} queue=static_rr"
    )
    assert ("not suitable for parallel" not in str(summary.advice(timings))) == is_suitable
    assert bool(summary.comparison(timings, rank=0, world_size=2)) == bool(sync_s)


def static_order(rank):
    ran, synced = [], []
    scheduler = DistributedTaskScheduler(layers(3), policy="static")
    for index in range(9):
        scheduler.submit(
            ran.append,
            (index,),
            dependencies=["0"] if index in (1, 2, 6) else [],
            sync_fn=lambda record, _: synced.append(record.task_id),
            cost=index,
        )
    return [record.executor_rank for record in scheduler.run()], ran, synced


@pytest.mark.parametrize("world_size", [2, 3])
def test_static_is_round_robin_and_never_reorders(world_size):
    for rank, (executors, ran, synced) in enumerate(on_ranks(world_size, static_order)):
        assert executors == [index % world_size for index in range(9)]
        assert ran == list(range(rank, 9, world_size))
        assert synced == [f"t{index}" for index in range(9)]


def one_blocks_until_the_rest_are_done(_):
    scheduler = DistributedTaskScheduler(layers(1))
    scheduler.submit(wait_for, ("4",))
    for name in "1234":
        scheduler.submit(lambda name: signal(name) or {name: torch.ones(20_000).sum().item()}, name)
    return scheduler.run()


@pytest.mark.parametrize("store", ["file", "tcp"])
def test_the_queue_is_shared_and_all_ranks_get_the_same_records(store):
    first, second = outcomes(2, one_blocks_until_the_rest_are_done, store=store)
    assert first.value == second.value
    blocked, *rest = first.value
    assert {record.executor_rank for record in rest} == {1 - blocked.executor_rank}
    assert [record.result for record in rest] == [{name: 20_000} for name in "1234"]
    assert first.printed.count("Summary: tasks=5 world_size=2 rank=0") == 1
    assert first.printed.endswith("queue=shared\n")
    assert "not suitable" not in first.printed
    assert second.printed == ""


def heavy_sync(_):
    scheduler = DistributedTaskScheduler(layers(1))
    for _ in range(3):
        scheduler.submit(nothing, sync_fn=lambda *_: time.sleep(0.1))
    return scheduler.run()


def test_a_sync_that_outweighs_the_work_draws_advice():
    first, second = outcomes(2, heavy_sync)
    assert first.value == second.value
    assert all(record.sync_time_s >= 0.1 for record in first.value)
    assert "not suitable for parallel" in first.printed


def waits_in_a_collective(_):
    scheduler = DistributedTaskScheduler(layers(1), policy="static")
    scheduler.submit(nothing, sync_fn=lambda *_: dist.barrier())
    scheduler.submit(time.sleep, (1.5,))
    return scheduler.run()


def test_waiting_for_a_busy_rank_does_not_count_as_sync():
    short, long = on_ranks(2, waits_in_a_collective)[0]
    assert short.sync_time_s < long.exec_time_s / 2


def order_on_the_free_rank(_, hinted):
    model = torch.nn.ModuleList(torch.nn.Linear(size, 1) for size in (1, 30, 2, 20, 90))
    ran, scheduler = [], DistributedTaskScheduler(model)

    def note(index):
        ran.append(index)
        if len(ran) == 4:
            signal("done")

    for index, cost in enumerate([3, 1, 4, 2]):
        scheduler.submit(note, (index,), dependencies=[str(index)], cost=cost if hinted else None)
    scheduler.submit(wait_for, ("done",), dependencies=["4"])
    scheduler.run()
    return ran


@pytest.mark.parametrize(("hinted", "order"), [(True, [2, 0, 3, 1]), (False, [1, 3, 2, 0])])
def test_long_tasks_start_first(hinted, order):
    assert sorted(on_ranks(2, order_on_the_free_rank, hinted)) == [[], order]


def a_chain_passes_a_blocked_task(_, sync_fn):
    scheduler = DistributedTaskScheduler(layers(2))
    scheduler.submit(wait_for, ("third",), dependencies=["0"], sync_fn=sync_fn)
    scheduler.submit(nothing, dependencies=["0"], sync_fn=sync_fn)
    for name in ("first", "second", "third"):
        scheduler.submit(signal, (name,), dependencies=["1"], sync_fn=sync_fn)
    return len(scheduler.run())


@pytest.mark.parametrize("sync_fn", [None, nothing])
def test_only_real_conflicts_hold_a_task_back(sync_fn):
    assert on_ranks(2, a_chain_passes_a_blocked_task, sync_fn) == [5, 5]


def module_sync_during_a_task(_):
    model = layers(2, width=300)

    def until_the_other_has_arrived():
        while model[0].bias[-1] != 7:
            time.sleep(0.002)

    scheduler = DistributedTaskScheduler(model, policy="static")
    scheduler.submit(lambda: model[0].bias.data.fill_(7).sum().item(), dependencies=["0"])
    scheduler.submit(until_the_other_has_arrived, dependencies=["1"])
    return scheduler.run()[0].result


def test_module_sync_overlaps_execution():
    assert on_ranks(2, module_sync_during_a_task) == [2100, 2100]


def where_sync_fns_run(_):
    seen, scheduler = {}, DistributedTaskScheduler(layers(1))

    def note(name, record, context):
        is_caller = threading.current_thread() is threading.main_thread()
        seen[name] = is_caller, torch.is_grad_enabled(), context.world_size, record.result

    scheduler.submit(int, sync_fn=partial(note, "plain"))
    scheduler.submit(str, sync_fn=partial(note, "overlapped"), overlap_sync=True)
    with torch.no_grad():
        scheduler.run()
    return seen


def test_a_sync_fn_leaves_the_calling_thread_only_if_allowed():
    expected = {"plain": (True, False, 2, 0), "overlapped": (False, False, 2, "")}
    assert on_ranks(2, where_sync_fns_run) == [expected] * 2


def with_a_task_for_all(rank):
    model, scheduler = layers(3), DistributedTaskScheduler(None)
    scheduler.model = model

    def total(own):
        dist.all_reduce(value := torch.tensor(own + sum(m.bias.sum().item() for m in model)))
        return value.item()

    for index in range(3):
        scheduler.submit(model[index].bias.data.fill_, (1,), dependencies=[str(index)])
    scheduler.submit(total, (rank,), sync_fn=lambda *_: 1 / 0, parallel=False)
    scheduler.submit(model[0].bias.data.fill_, (5,), dependencies=["0"])
    record = scheduler.run()[3]
    return record.result, record.executor_rank, record.sync_time_s, model[0].bias.tolist()


def test_a_task_that_is_not_parallel_runs_everywhere_between_the_others():
    assert on_ranks(2, with_a_task_for_all) == [(13, 0, 0, [5, 5])] * 2


def each_alone(rank):
    scheduler = DistributedTaskScheduler(layers(1), disable_parallel=True)
    for _ in range(rank + 1):
        scheduler.submit(str, (rank,), sync_fn=lambda *_: 1 / 0)
    return [record.result for record in scheduler.run()]


def test_disable_parallel_communicates_nothing():
    first, second = outcomes(2, each_alone)
    assert (first.value, second.value) == (["0"], ["1", "1"])
    assert first.printed.endswith("mode=no-parallel\n")


def keys_left_behind(_):
    store, counts = dist.distributed_c10d._get_default_store(), []
    scheduler = DistributedTaskScheduler(layers(1))
    for _ in range(2):
        dist.barrier()
        counts.append(store.num_keys())
        dist.barrier()
        for _ in range(20):
            scheduler.submit(nothing, dependencies=["0"])
        scheduler.run()
    return counts


def test_a_run_leaves_nothing_in_the_store():
    before, after = on_ranks(2, keys_left_behind, store="tcp")[0]
    assert before == after
