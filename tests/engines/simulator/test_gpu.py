"""The predicted peak beside the one that torch reports of the built-in trainer, on a real GPU."""

import re
from pathlib import Path

import pytest

from engines.jobs import gpus
from engines.simulator import admission
from engines.simulator.hardware import GPUS
from engines.simulator.scenario import Scenario
from profiles.actions import checks
from profiles.core.profile import load
from tests.support import moetui, moetui_json, needs_trainer

pytestmark = [
    pytest.mark.gpu,
    needs_trainer,
    pytest.mark.skipif(not gpus.names(), reason="needs an NVIDIA GPU"),
]
COMMON = """
    expert-model-parallel-size=1 num-layers=6 hidden-size=1024 num-attention-heads=8
    seq-length=2048 max-position-embeddings=2048 num-experts=8 moe-ffn-hidden-size=1024
    vocab-size=32000 micro-batch-size=2 global-batch-size=8 bf16=true lr=1e-4 min-lr=0
    train-iters=8 log-memory-interval=8 eval-iters=0
"""
SHAPES = {
    "no recompute": "",
    "full recompute": "recompute-granularity=full recompute-method=uniform recompute-num-layers=1"
    " micro-batch-size=8",
    "attention recomputed": "recompute-granularity=selective micro-batch-size=4",
    "mostly state": "num-experts=16 seq-length=512 use-distributed-optimizer=true",
    "FP32, shared experts": "bf16=false num-layers=4 moe-shared-expert-intermediate-size=2048"
    " moe-layer-freq=2 group-query-attention=true num-query-groups=2 hidden-dropout=0.1",
}


def test_the_peak_is_as_predicted():
    sets = {
        name: ["launch.procs_per_node=1", *(f"megatron.{f}" for f in f"{COMMON} {flags}".split())]
        for name, flags in SHAPES.items()
    }
    # All at once, since most of each job is importing torch. Together they take about 45 GiB.
    jobs = {
        name: moetui_json("run", "tiny-moe", *(f"--set={each}" for each in assignments))
        for name, assignments in sets.items()
    }
    errors = {}
    for name, job in jobs.items():
        moetui("logs", job["id"], "--follow", "--tail", 0)
        log = Path(job["log"]).read_text()
        peaks = re.findall(r"max allocated: ([\d.]+)", log)
        assert len(peaks) == 2, log
        run = admission.as_built_in(checks.config_of(load("tiny-moe").overridden(sets[name], [])))
        estimate, _ = admission.admit(run, Scenario(GPUS["H100-SXM"]))
        real, parts = float(peaks[-1]), [round(part / 2**20) for part in estimate.stages[0]]
        errors[name] = sum(parts) / real - 1
        fastest = min(map(float, re.findall(r"per iteration \(ms\): ([\d.]+)", log)))
        print(f"{name}: {real:.0f} MiB, predicted {sum(parts)} ({errors[name]:+.1%}) = {parts}")
        print(f"  {fastest:.0f} ms on a shared GPU, predicted {1000 * estimate.step_s:.0f} alone")
        print(" ", *re.findall(r"memory \(MB\).*", log)[-1:])
    assert max(map(abs, errors.values())) < 0.12, errors
