"""The predicted peak and step beside those of the built-in trainer, on a real GPU."""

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


def settings(shape):
    flags = f"{COMMON} {SHAPES[shape]}".split()
    return ["launch.procs_per_node=1", *(f"megatron.{flag}" for flag in flags)]


def start(shape):
    return moetui_json("run", "tiny-moe", *(f"--set={each}" for each in settings(shape)))


def log_of(job):
    moetui("logs", job["id"], "--follow", "--tail", 0)
    return Path(job["log"]).read_text()


def predicted(shape):
    run = checks.config_of(load("tiny-moe").overridden(settings(shape), []))
    gpu = next((GPUS[n] for n in GPUS if n.partition("-")[0] in gpus.names()[0]), GPUS["H100-SXM"])
    return admission.admit(admission.as_built_in(run), Scenario(gpu))[0]


def test_the_peak_is_as_predicted():
    # All at once, since most of each job is importing torch. Together they take about 45 GiB.
    jobs, errors = {shape: start(shape) for shape in SHAPES}, {}
    for shape, job in jobs.items():
        log = log_of(job)
        peaks = re.findall(r"max allocated: ([\d.]+)", log)
        assert len(peaks) == 2, log
        real, parts = float(peaks[-1]), [round(part / 2**20) for part in predicted(shape).stages[0]]
        errors[shape] = sum(parts) / real - 1
        print(f"{shape}: {real:.0f} MiB, predicted {sum(parts)} ({errors[shape]:+.1%}) = {parts}")
    assert max(map(abs, errors.values())) < 0.12, errors


@pytest.mark.parametrize("shape", ["no recompute", "full recompute"])
def test_the_step_is_within_its_range(shape):
    """With the GPU to itself. The fastest step is the one that was least disturbed."""
    log, found = log_of(start(shape)), predicted(shape)
    real = min(map(float, re.findall(r"per iteration \(ms\): ([\d.]+)", log))) / 1000
    low, high = found.step_range_s
    print(f"{shape}: {real:.3f} s, predicted {found.step_s:.3f} ({low:.3f} to {high:.3f})")
    print(f"  on {found.scenario.gpu.name}: {found.times}")
    assert low <= real <= high
