"""Whatever the schedule, every rank ends with the model that running in order gives."""

import random
import time
from functools import partial

import pytest

from engines.dts import DistributedTaskScheduler
from engines.dts.scheduler import parcels
from tests.engines.dts.ranks import dist, layers, on_ranks, state, torch

nn = torch.nn
PRIME = 1_000_003


def tree():
    """Integers, so that any change of order shows. One leaf is too large for the store."""
    model = nn.ModuleList(nn.ModuleList(nn.Module() for _ in range(3)) for _ in range(3))
    for number, module in enumerate(model.modules()):
        module.register_buffer("value", torch.arange(9000 if number == 3 else 4) + number)
    model[2][0].value = model[1][2].value  # tied
    model[2][1].value = model[0][1].value[10:20]  # a view
    return model


def under(model, paths):
    return [tensor for path in paths for tensor in model.get_submodule(path).buffers()]


def mix(model, paths, salt, pause_s):
    time.sleep(pause_s)
    seen = sum(int(tensor.sum()) for tensor in under(model, paths))
    for tensor in under(model, paths):
        tensor.mul_(31).add_(seen + salt).remainder_(PRIME)
    return seen


def broadcast(order, record, context):
    order.append(record.task_id)
    for tensor in under(context.model, record.dependencies):
        dist.broadcast(tensor, record.executor_rank)


def random_graph(seed, **options):
    draw, model, order = random.Random(seed), tree(), []
    paths = [name for name, _ in model.named_modules() if name]
    scheduler = DistributedTaskScheduler(model, **options)
    for salt in range(draw.randint(1, 25)):
        touched = draw.sample(paths, draw.choice([0, 1, 1, 1, 2]))
        scheduler.submit(
            mix,
            (model, touched, salt, draw.choice([0, 0, 0.003])),
            dependencies=touched,
            sync_fn=draw.choice([None, None, partial(broadcast, order)]),
            parallel=draw.random() > 0.07,
            cost=draw.choice([None, draw.random() * 100]),
            overlap_sync=draw.random() < 0.4,
        )
    records = scheduler.run()
    return state(model), [record.result for record in records], records, order


def random_graphs(_, seeds, policy):
    return [random_graph(seed, policy=policy) for seed in seeds]


@pytest.mark.parametrize(
    ("world_size", "policy", "store"),
    [(2, "queue", "tcp"), (4, "queue", "file"), (3, "static", "tcp")],
)
@pytest.mark.slow
def test_random_conflict_graphs(world_size, policy, store):
    seeds = range(100 * world_size, 100 * world_size + 20)
    first, *others = on_ranks(world_size, random_graphs, seeds, policy, store=store)
    assert [found[:2] for found in first] == [random_graph(seed)[:2] for seed in seeds]
    assert all(other == first for other in others)
    executors = {record.executor_rank for found in first for record in found[2]}
    assert executors == set(range(world_size))


class Quantized(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.register_buffer("weight", (linear.weight * 100).to(torch.int8))


def surgery(model):
    """One edit for each layer."""

    def retype(layer):
        layer.weight.requires_grad_(False).data = layer.weight.data.to(torch.bfloat16).t()[:1]

    def add_and_remove(layer):
        layer.register_buffer("scale", torch.tensor(0.5, dtype=torch.float64))
        layer.register_buffer("scratch", torch.ones(3, dtype=torch.bool), persistent=False)
        layer.register_buffer("empty", torch.ones(0, 2))
        layer.register_buffer("expanded", torch.ones(1).expand(3))
        layer.bias = None
        del layer.weight

    def annotate(layer):
        layer.bits, layer.clip, layer.shape = 8, torch.tensor([0.25]), (1, 2)
        layer.register_buffer("sparse", torch.eye(2).to_sparse(), persistent=False)
        layer.eval()

    def replace(layer):
        model[3] = Quantized(layer)

    def grow(layer):
        layer.adapter = nn.Linear(1, 1)
        nn.init.ones_(layer.adapter.weight), nn.init.ones_(layer.adapter.bias)
        layer.twin = layer.weight

    def untie(layer):
        layer.weight = nn.Parameter(layer.weight + 1)

    return [retype, add_and_remove, annotate, replace, grow, untie]


def operated(_, width):
    parcels._BUCKET_BYTES = 100 << 10
    model = layers(7, width)
    model[6].weight, kept = model[5].weight, model[0].weight
    scheduler = DistributedTaskScheduler(model, policy="static")
    for index, edit in enumerate(surgery(model)):
        scheduler.submit(edit, (model[index],), dependencies=[str(index)])
    scheduler.submit(nn.init.zeros_, (model[6].bias,), dependencies=["6"])
    for index in (1, 3, 4):
        scheduler.submit(lambda i: len(model[i].state_dict()), (index,), dependencies=[str(index)])
    counts = [record.result for record in scheduler.run()[-3:]]
    layer = model[2]
    return {
        "state": state(model),
        "structure": str(model),
        "trainable": [name for name, p in model.named_parameters() if p.requires_grad],
        "attributes": (layer.bits, layer.clip.item(), layer.shape, layer.training),
        "unsaved": (model[1].scratch.tolist(), layer.sparse.to_dense().tolist()),
        "identities": (model[0].weight is kept, model[4].twin is model[4].weight),
        "counts": counts,
    }


@pytest.mark.parametrize("width", [2, 200])
def test_the_default_sync_repeats_changes_of_structure(width, monkeypatch):
    monkeypatch.setattr(parcels, "_BUCKET_BYTES", parcels._BUCKET_BYTES)
    assert on_ranks(2, operated, width) == [operated(0, width)] * 2


def broadcasts_for_many_tensors(_):
    model, sizes, real = nn.Sequential(layers(100, width=16)), [], dist.broadcast
    dist.broadcast = lambda tensor, *a, **k: sizes.append(tensor.nbytes) or real(tensor, *a, **k)
    scheduler = DistributedTaskScheduler(model)
    scheduler.submit(lambda: [p.data.add_(1) for p in model.parameters()] and None, (), {}, ["0"])
    with torch.inference_mode():
        scheduler.run()
    return sizes, state(model)


def test_many_tensors_go_in_one_buffer():
    first, second = on_ranks(2, broadcasts_for_many_tensors)
    assert first == second
    assert first[0] == [100 * (16 * 16 + 16) * 4]


def odd_results(_):
    scheduler = DistributedTaskScheduler(None, policy="static")
    scheduler.submit(lambda: lambda: None)
    scheduler.submit(bytes, (9 << 20,))
    local, large = scheduler.run()
    return callable(local.result), len(large.result)


def test_results_that_are_large_or_cannot_be_pickled():
    assert on_ranks(2, odd_results, store="tcp") == [(True, 9 << 20), (False, 9 << 20)]
