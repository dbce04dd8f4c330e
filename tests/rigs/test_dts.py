"""The scheduler on two nodes of real Slurm, and beside real msmodelslim."""

import subprocess
from pathlib import Path

import pytest

from engines.dts.trace import Trace
from tests.support import moetui_json

pytestmark = pytest.mark.rig
MSMODELSLIM = Path(__file__).parents[2] / ".rigs/msmodelslim/python"
ONE_PROGRAM_FOR_BOTH = """
import os, sys, time
import torch, torch.distributed as dist
from msmodelslim.utils.distributed import DistributedTaskScheduler as Theirs
from engines.dts import DistributedTaskScheduler as Ours

rank = int(os.fork() == 0)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)

def grow(index, by):
    time.sleep(0.02)
    model[index].weight.data.mul_(by).add_(1)
    model[index].register_buffer("scale", torch.tensor(by))

def share(record, context):
    dist.broadcast(context.model[3].bias.data, record.executor_rank)

found = []
for make in (Theirs, lambda model: Ours(model, policy="static")):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(4)))
    with make(model) as scheduler:
        for index in range(3):
            scheduler.submit(grow, (index,), {"by": index + 2}, [str(index)])
        scheduler.submit(lambda: model[3].bias.data.zero_(), sync_fn=share, dependencies=["3"])
        records = scheduler.run()
    weights = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
    found.append((weights, [(r.executor_rank, r.dependencies) for r in records]))
assert found[0] == found[1], found
dist.barrier()
sys.exit(0 if rank else os.wait()[1])
"""


def test_one_program_gives_the_same_with_msmodelslim():
    with Path("both.log").open("w") as log:
        subprocess.run(
            [MSMODELSLIM, "-c", ONE_PROGRAM_FOR_BOTH],
            stdout=log,
            stderr=log,
            check=True,
            timeout=120,
        )
    theirs, ours = moetui_json("report", "both.log")["dts"]
    same = ("rank", "tasks", "world_size", "mode")
    assert [theirs[key] for key in same] == [ours[key] for key in same] == [0, 4, 2, "static"]


@pytest.mark.usefixtures("cluster")
def test_a_scaling_run_quantises_on_two_nodes():
    sets = ["launch.backend=slurm", "launch.nodes=2", "launch.procs_per_node=1", "sweep.ranks=2"]
    words = [f"--set={assignment}" for assignment in (*sets, "quantize.clip_candidates=8")]
    job = moetui_json("run", "dts-quantize", *words, "--wait")
    assert job["nodes"] == "node[01-02]"
    report, log = moetui_json("report", job["id"]), Path(job["log"])
    assert [(point["ranks"], point["policy"]) for point in report["scaling"]] == [
        (1, None),
        (2, "queue"),
    ]
    assert set(report["dts"][1]["executors"]) == {0, 1}
    first, second = (line for line in log.read_text().splitlines() if "sha256" in line)
    assert first == second
    trace = Trace(max(log.with_name("dts").iterdir()))
    trace.advance()
    assert [figures.tasks for figures in trace.figures()] == [report["dts"][1]["tasks"]]
