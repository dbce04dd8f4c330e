"""What only a real NVIDIA GPU can show."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from engines.jobs import gpus, store
from engines.jobs.slurm import node_use
from engines.jobs.usage import UsageSampler
from tests.support import eventually, moetui, moetui_json, needs_trainer, start
from tests.training import assert_resumes_exactly, assert_trains
from tests.tui_app.driving import dashboard

pytestmark = [
    pytest.mark.gpu,
    needs_trainer,
    pytest.mark.skipif(not gpus.names(), reason="needs an NVIDIA GPU"),
]
ONE_RANK = ["--set=launch.procs_per_node=1", "--set=megatron.expert-model-parallel-size=1"]


@pytest.mark.parametrize(
    "flags",
    [
        "bf16=true",
        "use-distributed-optimizer=true recompute-granularity=full recompute-method=uniform"
        " recompute-num-layers=1",
    ],
)
def test_the_trainer_runs_on_cuda(flags):
    assert "on CUDA over NCCL" in assert_trains(1, flags, [[[1, 2, 3, 4]]]).log


def test_a_run_continues_on_cuda():
    assert_resumes_exactly(1, "use-distributed-optimizer=true")


def test_a_nodes_sample_has_its_gpus():
    start("bash", shutil.copy(Path(node_use.__file__).with_name("sample.sh"), "."))
    (node,) = eventually(lambda: node_use.read(Path()))
    assert len(node.devices) == len(gpus.names())
    assert all(0 <= d.used_bytes < d.total_bytes and d.busy_percent <= 100 for d in node.devices)


def test_running_out_of_memory_is_diagnosed():
    sizes = ["seq-length=32768", "micro-batch-size=16"]  # attention scores of 256 GiB
    sets = [f"--set=megatron.{size}" for size in sizes]
    job = moetui_json("run", "tiny-moe", *ONE_RANK, *sets, "--wait", status=1)
    failure = moetui_json("report", job["id"], status=1)["failure"]
    assert (failure["kind"], failure["rank"]) == ("gpu_oom", 0)
    assert "CUDA out of memory" in failure["text"]


def test_a_processs_gpu_memory():
    hold = "import time, torch; t = torch.ones(1 << 28, device='cuda'); print(1); time.sleep(99)"
    job = start(sys.executable, "-uc", hold)
    eventually(job.log.read_text)
    (use,) = [gpu for process in UsageSampler(job.folder).sample() for gpu in process.gpus]
    assert use.memory_bytes > 1 << 30


async def test_the_jobs_pane_shows_the_gpu_while_a_job_trains():
    moetui("run", "tiny-moe", *ONE_RANK, "--set=megatron.train-iters=100000")
    async with dashboard(size=(160, 48)) as user:
        await user.press("2")
        await user.sees("/  100000 | ", timeout=200)
        await user.press("[")
        await user.until(lambda: re.search(r"#0 [1-9]\d*% [\d.]+ [MG]iB", user.screen))
        print(user.screen)
    assert store.list_jobs()[0].is_live


ON_NCCL = """
import time, torch, torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
values = torch.ones(8, device="cuda")
for _ in range(5):
    dist.all_reduce(values)
torch.cuda.synchronize()
torch.cuda._sleep(60 * 10**9)  # cycles, so that the next collective cannot begin
dist.all_reduce(values, async_op=True)
print("waiting", flush=True)
values.sum().item()
"""


def test_the_probe_reads_nccls_flight_recorder_while_the_gpu_hangs():
    rank = ["env", "RANK=0", "WORLD_SIZE=1", sys.executable, "-c", ON_NCCL]
    job = start(*rank, sets=["guard.probe=true"])
    eventually(lambda: "waiting" in job.log.read_text(), 120)
    found = moetui_json("inspect", job.id)
    print(found)
    (only,) = found["ranks"]
    assert "all_reduce" in only["waits_in"]
    assert only["where"] == "<string>:11 in <module>"
