"""Runs a function on real ranks. They are forked from one process that has imported torch."""

import contextlib
import io
import multiprocessing
import os
import pickle
import socket
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
dist = torch.distributed

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "pytest", "engines.dts.scheduler.api"])
_HANG_S = 90


@dataclass
class Outcome:
    value: object
    printed: str


def on_ranks(world_size, scenario, *args, **options):
    """What `scenario(rank, *args)` returns on each rank."""
    return [each and each.value for each in outcomes(world_size, scenario, *args, **options)]


def outcomes(world_size, scenario, *args, store="file", backend="gloo", lost=()):
    """The ranks in `lost` are expected never to return. A TCP store lives in rank 0."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        setting = (world_size, Path(folder), store, backend, dict(os.environ), Path.cwd())
        address = server.getsockname()
        processes = [
            _CONTEXT.Process(
                target=_rank,
                args=(rank, setting, None if rank else server, address, scenario, args),
            )
            for rank in range(world_size)
        ]
        try:
            for process in processes:
                process.start()
            server.close()
            deadline = time.monotonic() + _HANG_S
            for rank in set(range(world_size)) - set(lost):
                processes[rank].join(max(0, deadline - time.monotonic()))
                assert processes[rank].exitcode == 0, f"rank {rank} hung or crashed"
        finally:
            for process in processes:
                process.kill()
                process.join()
        found = [
            None if rank in lost else pickle.loads(Path(folder, str(rank)).read_bytes())
            for rank in range(world_size)
        ]
    assert not (errors := [each for each in found if isinstance(each, str)]), "\n".join(errors)
    return found


def _rank(rank, setting, server, address, scenario, args):
    world_size, folder, kind, backend, environment, cwd = setting
    os.environ.clear()
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    os.chdir(cwd)
    torch.set_num_threads(1)
    if kind == "file":
        store = dist.FileStore(str(folder / "store"), world_size)
    else:
        listener = server and server.detach()
        store = dist.TCPStore(*address, world_size, rank == 0, master_listen_fd=listener)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            outcome = Outcome(scenario(rank, *args), printed.getvalue())
    except BaseException:
        outcome = f"on rank {rank}: {traceback.format_exc()}"
    (folder / str(rank)).write_bytes(pickle.dumps(outcome))


def wait_for(name):
    """For another rank to `signal` it. Tests order events this way, and never by the clock."""
    deadline = time.monotonic() + _HANG_S / 2
    while not Path(name).exists():
        assert time.monotonic() < deadline, f"{name} never came"
        time.sleep(0.002)


def signal(name):
    Path(name).touch()


def layers(count, width=2):
    torch.manual_seed(0)
    return torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(count))


def state(model):
    return {
        name: (str(tensor.dtype), tensor.tolist()) for name, tensor in model.state_dict().items()
    }
