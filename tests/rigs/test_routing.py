"""What moetui says of routing, against real routers."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from engines.jobs import store
from engines.routing import sources
from engines.routing.history import Balance
from tests.support import moetui_json, needs_trainer

PROGRAMS = Path(__file__).with_name("routing")
MEGATRON = Path(__file__).parents[2] / ".rigs/megatron/site"


def train(program, flags, *sets):
    sets += f"script={PROGRAMS / program}", f"launch.python={sys.executable}"
    sets += tuple(f"megatron.{flag}" for flag in flags.split())
    job = store.find(moetui_json("run", "tiny-moe", "--force", *(f"--set={s}" for s in sets))["id"])
    assert store.wait(job).state == "succeeded", job.log.read_text()
    return job


def read(source):
    balance = Balance()
    source.read(balance, float("inf"))
    return balance


@pytest.mark.slow
@needs_trainer
def test_the_log_and_the_probe_count_what_the_routers_chose():
    flags = "eval-interval=5 log-interval=10 train-iters=10"
    job = train("watched_trainer.py", flags, f"env.DIRECT={Path.cwd()}", "guard.probe=true")
    direct = {layer: Counter() for layer in (1, 2, 3, 4)}
    for rank in "01":
        for key, counts in json.loads(Path(f"{rank}.json").read_text()).items():
            direct[int(key.split()[1])].update(dict(enumerate(counts)))
    direct = {layer: [counts[expert] for expert in range(4)] for layer, counts in direct.items()}
    assert sum(direct[1]) == 10 * 16 * 32 * 2
    assert read(sources.Log(job.log)).tokens == direct
    assert read(sources.Probe(job.folder.guard / "experts")).tokens == direct
    report = moetui_json("report", job.id)
    rows, mean = report["routing"], report["iterations"][-1]["load_balancing_loss"]
    assert [row["max_violation"] for row in rows] == [
        max(c) * 4 / sum(c) - 1 for c in direct.values()
    ]
    assert sum(row["aux_loss"] for row in rows) / 4 == pytest.approx(mean, abs=1e-3)


@pytest.mark.slow
@needs_trainer
def test_a_layer_that_is_paid_for_imbalance_is_named():
    flags = "expert-model-parallel-size=1 micro-batch-size=16 eval-iters=0"
    sets = "launch.procs_per_node=1", "env.BREAK=reversed:3:1"
    alerts = moetui_json("report", train("watched_trainer.py", flags, *sets).id)["alerts"]
    assert [(alert["kind"], alert["layer"]) for alert in alerts] == [("routing", 3)]


@pytest.mark.rig
def test_in_megatrons_own_loop_the_probe_agrees_with_its_traces():
    flags = """
        expert-model-parallel-size=1 pipeline-model-parallel-size=2 train-iters=3 eval-iters=0
        moe-routing-trace-path=traces distributed-backend=gloo num-workers=0 no-rope-fusion=true
        no-gradient-accumulation-fusion=true no-masked-softmax-fusion=true
        no-bias-dropout-fusion=true no-bias-swiglu-fusion=true
    """
    job = train("pretrain.py", flags, "guard.probe=true", f"env.PYTHONPATH={MEGATRON}")
    probed = read(sources.Probe(job.folder.guard / "experts"))
    assert (probed.step, sorted(probed.tokens)) == (3, [1, 2, 3, 4])
    rows = moetui_json("report", job.id)["routing"]
    for path in (job.folder.guard / "experts").iterdir():
        path.unlink()
    assert moetui_json("report", job.id)["routing"] == rows
    traces = sources.Traces(Path("traces"), 4, 2, [1, 3])
    traces.is_live = False
    assert read(traces) == probed
