from types import SimpleNamespace

import psutil
import pytest

from engines.megatron import checker, rehearsal
from engines.megatron.trainer import support
from profiles.actions import gate
from profiles.core import profile
from profiles.kinds.train.rehearsal import Refused
from tests import launches


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    size = SimpleNamespace(available=16 << 30, cores=4)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: size)
    monkeypatch.setattr(psutil, "cpu_count", lambda: size.cores)
    return size


def prepare(name, *sets):
    return gate.prepare_rehearsal(profile.load(name).overridden(sets, []))


def test_every_valid_launch_shrinks_to_a_valid_one_with_the_same_layout_and_routing():
    for case in [*launches.recorded("corpus"), *launches.recorded("measured")]:
        run = launches.config_of(case)
        if not (real := checker.check(run, fixes=False).shape):
            continue
        small = rehearsal.shrink(run)
        errors = {f.rule for f in checker.check(small).findings if f.severity == "error"}
        assert errors <= {"local-layers"}, case["id"]  # whose limits the trainer lifts
        assert support.not_honoured(small) == {}
        assert (small.tp, small.pp, small.vpp) == (run.tp, run.pp, run.vpp)
        assert (small.ep, small.etp, small.expert_dp) == (run.ep, run.etp, real.expert_dp)
        assert (small.moe_layers, small.experts) == (run.moe_layers, run.experts)
        for flag in ("topk", "num_groups", "group_topk", "score_function", "load_balancing_type"):
            assert getattr(small, f"moe_router_{flag}") == getattr(run, f"moe_router_{flag}")
        assert max(small.hidden, small.sequence) <= 96


def test_it_runs_here_whatever_the_profile_says_and_lists_the_changes():
    sets = ["launch.backend=slurm", "launch.nodes=2", "launch.procs_per_node=4"]
    sets += ["launch.setup=module load cuda", "megatron.save=/real/checkpoints"]
    prepared = prepare("moe-v2-uniform", *sets)
    assert (prepared.plan.backend, prepared.plan.setup) == ("local", ())
    assert "--nproc-per-node 8" in prepared.script
    assert "/real/checkpoints" not in prepared.script
    assert "--hidden-size 1024 -> 64" in prepared.changes
    assert any("left out" in line and "--moe-latent-size" in line for line in prepared.changes)
    assert "starved-experts" in [finding.rule for finding in prepared.findings]
    assert not prepared.is_blocked


def test_what_megatron_would_refuse_blocks_the_rehearsal_too():
    prepared = prepare("moe-v2-uniform", "megatron.moe-shared-expert-overlap=true")
    assert prepared.is_blocked


@pytest.mark.parametrize(
    ("name", "sets", "cause"),
    [
        ("deepseek-v3", [], "2048 ranks are too many: this machine's 4 cores take 16"),
        ("qwen3-30b-a3b", [], "With less data parallelism, the layout needs 8"),
        ("tiny-moe", ["megatron.tensor-model-parallel-size=3"], "not divisible by TP 3"),
        ("tiny-moe", ['megatron.num-layers={expand="$N"}'], "not all known here"),
    ],
)
def test_a_refusal_gives_the_reason(name, sets, cause):
    with pytest.raises(Refused, match=cause):
        prepare(name, *sets)


def test_too_little_memory(machine):
    machine.available = 1 << 30
    with pytest.raises(Refused, match=r"8 ranks need about 3.\d GiB, and 1.0 is free"):
        prepare("moe-v3-uneven")
