"""The checker against the start-up code of other releases, and `--ask` against the real thing.

By default it takes the two that the rig installs. With MEGATRON_RELEASES=FOLDER it takes each
checkout in that folder, named as 0.14 is, on 500 launches of each kind.
CHECKER_SEED draws others.
"""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from engines.megatron import checker, checkout, releases
from tests import launches
from tests.support import moetui_json

pytestmark = pytest.mark.rig
SCRIPTS, RIG = Path(__file__).with_name("megatron"), Path(__file__).parents[2] / ".rigs/megatron"
SEED = int(os.environ.get("CHECKER_SEED", "2026"))
if folder := os.environ.get("MEGATRON_RELEASES"):
    ROOTS, COUNT = {path.name: path for path in sorted(Path(folder).glob("[0-9]*"))}, 500
else:
    ROOTS, COUNT = {"0.17": RIG / "0.17", "0.21": RIG / "site"}, 100
KINDS = {"common": launches.generate_for, "rarer": launches.generate_rarer}
# They fail on a tensor, a data set or inside Transformer Engine, and the oracles have none.
UNSEEN = {
    *"topk-within-experts topk-within-groups sinkhorn-without-a-loss quantile-routing".split(),
    *"mtp-recompute heads-by-query-groups quantized-widths quantized-tokens".split(),
    *"attention-backend data-split".split(),
}


def python_path(name):
    """FOLDER/site holds what only earlier releases import."""
    return os.pathsep.join(map(str, [ROOTS[name], RIG / "site", ROOTS[name].parent / "site"]))


def run_in(name, script, stdin=""):
    env = os.environ | {"PYTHONPATH": python_path(name)}
    done = subprocess.run(
        [sys.executable, SCRIPTS / script], input=stdin, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("name", ROOTS)
def test_a_releases_file_is_its_parser(name):
    assert run_in(name, "dump_flags.py") == releases.named(name).path.read_text()


@pytest.mark.parametrize("name", ROOTS)
def test_its_source_reads_as_the_stock_release(name):
    found = checkout.of(checkout.Place(None, (ROOTS[name],)))
    assert (found.release.name, found.is_fork) == (name, False)
    assert found.source_flags is not None


@functools.cache
def answers_of(name):
    """For both kinds of launch at once, since starting the oracle is what takes time."""
    cases = [
        case | {"kind": kind}
        for kind, generate in KINDS.items()
        for case in generate(name, COUNT + COUNT // 5, SEED)
    ]
    oracle = "oracle.py" if releases.named(name) is releases.NEWEST else "earlier_oracle.py"
    lines = run_in(name, oracle, "".join(json.dumps(case) + "\n" for case in cases)).splitlines()
    return [*zip(cases, map(json.loads, lines), strict=True)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ROOTS)
def test_fresh_launches(name, kind):
    answers = [(case, real) for case, real in answers_of(name) if case["kind"] == kind]
    decided = [(case, real) for case, real in answers if real["ok"] is not None][:COUNT]
    assert len(decided) == COUNT
    assert COUNT / 5 < sum(real["ok"] for _, real in decided) < COUNT * 4 / 5

    missed, refused, unseen = [], [], 0
    beyond = UNSEEN | ({"top-one-softmax"} if releases.named(name).version < (0, 11) else set())
    for case, real in decided:
        verdict = checker.check(launches.config_of(case), fixes=False)
        broken = {finding.rule for finding in verdict.findings if finding.severity == "error"}
        if real["ok"] and verdict.ok:
            assert (verdict.shape.layers, verdict.shape.dp) == (real["layers"], real["dp"]), case
        elif real["ok"] and set() < broken <= beyond:
            unseen += 1
        elif verdict.ok != real["ok"]:
            (refused if real["ok"] else missed).append((case, real))
    print(f"\n{name}, {kind}: {len(missed)} missed, {len(refused)} refused, {unseen} unseen")
    assert refused == []
    assert len(missed) <= COUNT // 200, missed


ENTRY = """
from megatron.training.initialize import initialize_megatron

def own(parser):
    parser.add_argument("--kestrel-factor", type=int)
    return parser

initialize_megatron(extra_args_provider=own)
raise SystemExit("it went on to train")
"""


@pytest.mark.parametrize(
    ("extra", "ok"),
    [
        ("--kestrel-factor 2", True),
        ("--inference-batch-times-seqlen-threshold 512", False),
    ],
)
def test_asking_the_real_validator(tmp_path, extra, ok):
    (tmp_path / "pretrain_gpt.py").write_text(ENTRY)
    script = tmp_path / "train.sh"
    script.write_text(
        f"export PYTHONPATH={python_path('0.17')}\n"
        f"{sys.executable} -m torch.distributed.run --nproc-per-node 8 {tmp_path}/pretrain_gpt.py"
        f" {' '.join(launches.COMMON.split())} {launches.MODELS[0]} {extra}\n"
    )
    (launch,) = moetui_json("check", script, "--ask", status=int(not ok))
    assert [
        f["rule"] for f in launch["findings"] if f["rule"] in ("own-megatron", "no-answer")
    ] == ["own-megatron"] * (not ok)
    assert "Megatron 0.17 " in launch["judged_by"]
    assert "asked in" in launch["judged_by"]
