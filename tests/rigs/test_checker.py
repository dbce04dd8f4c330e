"""The checker against Megatron 0.21's own start-up code, and against its first step."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from engines.megatron import checker, groups, schedule
from profiles.core.profile import kind_of
from profiles.document import store
from tests import launches
from tests.support import moetui_json

pytestmark = pytest.mark.rig
PYTHON = Path(__file__).parents[2] / ".rigs/megatron/python"
SEED = int(os.environ.get("CHECKER_SEED", "2026"))
# The oracle computes no tensor, so it lets these through. Each is then shown to fail for real.
FIRST_STEP = {
    "topk-within-experts": ("moe-router-topk=5", "out of range"),
    "topk-within-groups": (
        "moe-router-topk=3 moe-router-num-groups=2 moe-router-group-topk=1",
        "out of range",
    ),
    "sinkhorn-without-a-loss": ("moe-router-load-balancing-type=sinkhorn", "aux loss"),
    "quantile-routing": (
        "moe-router-load-balancing-type=quantile_balancing moe-aux-loss-coeff=0"
        " moe-router-num-groups=2 moe-router-group-topk=1",
        "group",
    ),
}
# MultiTokenPredictionLayer asserts the first in its forward pass. The built-in trainer has no MTP.
# Transformer Engine, which the oracle lacks, asserts the others.
FROM_THE_SOURCE = {"mtp-recompute", "quantized-widths", "quantized-tokens"}


def ask(script, cases, *options):
    done = subprocess.run(
        [PYTHON, Path(__file__).with_name("megatron") / script, *options],
        input="".join(json.dumps(case) + "\n" for case in cases),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return list(zip(cases, map(json.loads, done.stdout.splitlines()), strict=True))


def broken_rules(case):
    findings = checker.check(launches.config_of(case), fixes=False).findings
    return {finding.rule for finding in findings if finding.severity == "error"}


def test_a_thousand_fresh_launches():
    answers = ask("oracle.py", [*launches.generate(1050, SEED)])
    decided = [(case, real) for case, real in answers if real["ok"] is not None][:1000]
    assert len(decided) == 1000
    assert 300 < sum(real["ok"] for _, real in decided) < 700

    differing = [
        (case, real)
        for case, real in decided
        if launches.outcome(case) != {key: real[key] for key in ("ok", *launches.SHAPE)}
    ]
    unexplained = [
        (case, real)
        for case, real in differing
        if not (real["ok"] and set() < broken_rules(case) <= {*FIRST_STEP, *FROM_THE_SOURCE})
    ]
    print(f"seed {SEED}: {len(differing)} differ, of which {len(unexplained)} are unexplained")
    assert len(differing) <= 5, differing
    assert [pair for pair in unexplained if pair[1]["ok"]] == []


def test_megatron_accepts_every_bundled_training_profile():
    trainings = (path.stem for path in store.bundled() if kind_of(path).name == "train")
    ours = moetui_json("check", *trainings)
    for launch, real in ask("oracle.py", [launch | {"id": launch["name"]} for launch in ours]):
        keys = ("ok", *launches.SHAPE)
        assert [real[key] for key in keys] == [launch[key] for key in keys], real


def test_parameter_counts_of_fresh_models():
    valid = [case for case in launches.generate(300, SEED + 1) if launches.outcome(case)["ok"]]
    cases = [case for case in valid if "local" not in case["args"]][:50]
    assert any("--mtp-num-layers" in case["args"] for case in cases)
    for case, real in ask("oracle.py", cases, "--params"):
        counted = checker.check(launches.config_of(case)).shape.params_total
        assert counted == real["params_total"], case


@pytest.mark.parametrize("rule", FIRST_STEP)
def test_what_the_oracle_cannot_see_fails_in_the_first_step(rule):
    flags, cause = FIRST_STEP[rule]
    sets = [f"--set=megatron.{flag}" for flag in f"expert-model-parallel-size=1 {flags}".split()]
    sets += ["--set=launch.procs_per_node=1", f"--set=launch.python={PYTHON}"]
    (refusal,) = moetui_json("run", "tiny-moe", *sets, status=1)["findings"][:1]
    assert refusal["rule"] == rule
    job = moetui_json("run", "tiny-moe", *sets, "--force", "--wait", status=1)
    assert cause in moetui_json("report", job["id"], status=1)["failure"]["text"]


def test_the_pictures_show_megatrons_groups_and_schedule():
    cases = [case for case in launches.generate(150, SEED + 2) if launches.outcome(case)["ok"]]
    runs = [launches.config_of(case) for case in cases]
    sizes = [
        {
            name: getattr(run, name)
            for name in "tp cp pp dp ep etp expert_dp vpp microbatches".split()
        }
        | {"group": run.microbatch_group, "pp_inside": run.use_tp_pp_dp_mapping}
        for run in runs
    ]
    for run, (_, real) in zip(runs, ask("dump_layout.py", sizes), strict=True):
        for axis, members in real["groups"].items():
            stride, size = groups.stride_and_size(run, axis)
            ours = [{groups.group_of(rank, stride, size) for rank in group} for group in members]
            assert sorted(map(list, ours)) == [[number] for number in range(len(members))]
        for rank, warm_up in enumerate(real["warm_up"]):
            order = schedule.order(rank, run.pp, run.vpp, run.microbatches, run.microbatch_group)
            forwards = [
                [microbatch, chunk] for microbatch, chunk, backward in order if not backward
            ]
            assert forwards == real["forwards"]
            first_backward = [backward for _, _, backward in order].index(True)
            assert first_backward == min(warm_up + 1, len(forwards))
