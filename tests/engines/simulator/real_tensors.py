"""Holds predictions against the tensors of the built-in trainer."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from engines.jobs.torchrun import LOOPBACK_ENV
from engines.simulator import admission
from tests.engines.simulator.support import H100, run, words

SMALL = """
    --num-layers 4 --hidden-size 128 --num-attention-heads 4 --seq-length 64
    --max-position-embeddings 64 --position-embedding-type rope --swiglu --disable-bias-linear
    --hidden-dropout 0 --attention-dropout 0 --num-experts 4 --moe-ffn-hidden-size 256
    --moe-aux-loss-coeff 0.01 --micro-batch-size 4 --global-batch-size 16 --train-iters 9
    --lr 1e-4 --vocab-size 512 --sequence-parallel --moe-router-force-load-balancing
"""
_WORKSPACES = 64 << 20  # cuBLAS's, which a CPU does not have


def assert_predicted(ranks, variants, python=sys.executable):
    """Every byte of state, and the peak of live tensors within a tenth."""
    launches = [f"{SMALL} {variant}" for variant in variants]
    torchrun = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    probe = [Path(__file__).with_name("probe.py"), json.dumps([*map(words, launches)])]
    env = os.environ | LOOPBACK_ENV
    done = subprocess.run([python, *torchrun, *probe], capture_output=True, text=True, env=env)
    reports = [*map(json.loads, re.findall(r"^probe (.*)", done.stdout, re.M))]
    assert len(reports) == ranks * len(variants), done.stderr
    for number, flags in enumerate(launches):
        found, _ = admission.admit(admission.as_built_in(run(flags, ranks)), H100)
        for stage, predicted in enumerate(found.stages):
            own = [r for r in reports if (r["launch"], r["stage"]) == (number, stage)]
            real = [max(r[part] for r in own) for part in ("weights", "gradients", "optimizer")]
            assert [*predicted[:3]] == real, variants[number]
            peak = max(r["peak"] for r in own)
            assert predicted.peak - _WORKSPACES == pytest.approx(peak, rel=0.1), variants[number]
