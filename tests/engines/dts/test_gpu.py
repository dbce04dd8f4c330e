"""What one NVIDIA GPU can show. NCCL refuses two ranks on it, so no transfer has two NCCL ends."""

from pathlib import Path

import pytest

from engines.dts import DistributedTaskScheduler, SchedulerError
from engines.dts.scheduler import parcels
from engines.dts.scheduler.changes import Before
from engines.dts.scheduler.peers import Peers
from engines.jobs import gpus
from tests.engines.dts.ranks import layers, on_ranks, state, torch
from tests.support import moetui_json

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.names(), reason="needs an NVIDIA GPU")]


def double(layer):
    layer.weight.data.mul_(2)
    layer.register_buffer("peak", layer.weight.data.max())
    return layer.peak


def doubled(_, width, disable_parallel=False):
    model = layers(4, width).cuda()
    scheduler = DistributedTaskScheduler(model, disable_parallel, policy="static")
    for index in (0, 1, 2, 3, 1, 0, 0):
        scheduler.submit(double, (model[index],), dependencies=[str(index)])
    results = [record.result for record in scheduler.run()]
    assert all(tensor.is_cuda for tensor in (*results, *model.state_dict().values()))
    return state(model), [result.item() for result in results]


def shared_and_alone(rank, width):
    return doubled(rank, width) == doubled(rank, width, disable_parallel=True)


def test_modules_on_the_gpu_are_synced_over_gloo():
    assert on_ranks(2, shared_and_alone, 200) == [True, True]


def small_modules_then_a_failure(rank):
    is_same, scheduler = shared_and_alone(rank, 4), DistributedTaskScheduler(None)
    scheduler.submit(lambda: 1 / 0)
    with pytest.raises(SchedulerError, match=r"t0 .* failed on rank \d: ZeroDivisionError"):
        scheduler.run()
    return is_same


def test_under_nccl_the_ranks_meet_and_fail_over_a_gloo_group_of_their_own():
    assert on_ranks(2, small_modules_then_a_failure, backend="nccl", store="tcp") == [True, True]


def through_nccl(_):
    """Both halves of a transfer, on one rank: the receiver is handed what the sender broadcast."""
    sender, receiver, peers, sent = layers(1, 200).cuda(), layers(1, 200).cuda(), Peers(), []
    before, broadcast = Before(sender, ["0"]), peers.broadcast
    packed = parcels.pack(double(sender[0]), *before.changes(), peers)
    peers.broadcast = lambda flat, source: broadcast(flat, source) or sent.append(flat)
    packed.send(peers)
    is_on_gpu = [flat.is_cuda for flat in sent]
    peers.broadcast = lambda flat, source: broadcast(flat.copy_(sent.pop(0)), source)
    parcels.receive(packed.parcel, receiver, peers, 0)
    torch.cuda.synchronize()
    peers.sever()
    return is_on_gpu, state(receiver) == state(sender)


def test_a_flat_buffer_goes_through_nccl():
    assert on_ranks(1, through_nccl, backend="nccl") == [([True], True)]


def test_quantising_on_the_gpu():
    sets = ["--set=quantize.device=cuda", "--set=launch.procs_per_node=1"]
    log = Path(moetui_json("run", "dts-quantize", *sets, "--wait")["log"]).read_text()
    assert "32 experts in int8, with an error of 0.9" in log
