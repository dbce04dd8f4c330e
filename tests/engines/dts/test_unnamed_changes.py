"""A change that no sync carries fails the run, on every rank."""

import pytest

from engines.dts import DistributedTaskScheduler, SchedulerError
from engines.dts.scheduler import fingerprints
from tests.engines.dts.ranks import dist, layers, on_ranks, signal, state, torch, wait_for


def failure(scheduler):
    with pytest.raises(SchedulerError) as caught:
        scheduler.run()
    return str(caught.value), caught.value.rank, caught.value.task_id


EDITS = {
    "1.weight": lambda model: model[1].weight.data[7, 9].add_(1),
    "1.bias": lambda model: setattr(model[1], "bias", None),
    "1.scale": lambda model: model[1].register_buffer("scale", torch.ones(1)),
    "1.bits": lambda model: setattr(model[1], "bits", 8),
    "1.act": lambda model: model[1].add_module("act", torch.nn.ReLU()),
    "1": lambda model: model.add_module("1", torch.nn.Identity()),
}


def each_edit(_, dependencies):
    found = {}
    for name, edit in EDITS.items():
        model = layers(2, width=200)
        scheduler = DistributedTaskScheduler(model, policy="static")
        scheduler.submit(int)
        scheduler.submit(edit, (model,), dependencies=dependencies)
        found[name] = failure(scheduler)
    return found


@pytest.mark.parametrize("dependencies", [None, ["0"]])
def test_a_change_to_a_module_that_the_task_did_not_name(dependencies):
    for found in on_ranks(2, each_edit, dependencies):
        for name, (message, *blame) in found.items():
            assert f"changed {name} on rank 1 without naming its module" in message
            assert blame == [1, "t1"]


def overwritten(_):
    model = layers(1)
    scheduler = DistributedTaskScheduler(model, policy="static")
    scheduler.submit(wait_for, ("changed",), dependencies=["0"])
    scheduler.submit(lambda: (model[0].bias.data.add_(1), signal("changed")))
    return failure(scheduler)


def test_a_change_that_another_tasks_sync_would_undo():
    for message, *blame in on_ranks(2, overwritten):
        assert "changed 0.bias on rank 1" in message
        assert blame == [1, "t1"]


def with_a_sync_fn(_, is_carried):
    model = layers(2)

    def sync(record, _):
        if is_carried:
            dist.broadcast(model[1].bias.data, record.executor_rank)

    scheduler = DistributedTaskScheduler(model)
    scheduler.submit(model[1].bias.data.fill_, (3,), sync_fn=sync)
    return scheduler.run() and model[1].bias.tolist() if is_carried else failure(scheduler)[0]


def test_a_sync_fn_may_carry_what_its_task_did_not_name_but_must():
    assert on_ranks(2, with_a_sync_fn, True) == [[3, 3]] * 2
    for message in on_ranks(2, with_a_sync_fn, False):
        assert message.startswith("1.bias differs between ranks 0 and 1")


def differs_on_purpose(rank):
    model = layers(3)
    model[1].weight = model[0].weight
    model[2].bias.data.fill_(rank)
    model[2].limit = float("nan")
    scheduler = DistributedTaskScheduler(model)
    scheduler.submit(model[0].weight.data.fill_, (2,), dependencies=["0"])
    scheduler.submit(model[2].bias.data.add_, (rank,), parallel=False)
    scheduler.submit(int)
    scheduler.run()
    return state(model)["1.weight"][1], model[2].bias.tolist()


def test_ties_and_what_each_rank_keeps_for_itself_are_no_error():
    twos = [[2, 2], [2, 2]]
    assert on_ranks(2, differs_on_purpose) == [(twos, [0, 0]), (twos, [2, 2])]


def test_a_sample_of_a_large_model_shows_a_change_to_one_column():
    (layer,) = layers(1, width=512)
    before = fingerprints.of_values(layer, 64)
    layer.weight.data[:, 300] = 0
    after = fingerprints.of_values(layer, 64)
    assert [name for name in before if before[name] != after[name]] == ["weight"]
