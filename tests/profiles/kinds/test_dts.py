"""DTS profiles: their checks and plans, and whole jobs."""

import importlib.util
import json
import re
from pathlib import Path

import pytest

from profiles.actions import checks, gate
from profiles.core import profile
from tests.support import moetui, moetui_json
from tests.test_docs import blocks

needs_torch = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="needs the dts extra"
)


def written(text):
    Path("mine.toml").write_text(f'kind = "dts"\n{text}')
    return profile.load("mine.toml")


def steps(*sets):
    script = profile.load("dts-what-if").overridden(sets, []).script()
    return re.findall(r"^  step '(.*?)' \S+ (.*)", script, re.MULTILINE), script


@pytest.mark.parametrize("name", ["dts-quantize", "dts-what-if"])
def test_the_examples_have_no_findings(name):
    assert checks.check(profile.load(name)) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[[dts.task]]\nexec_s=1\n[[dts.task]]\nexec_s=-1", "number 2: exec_s must be greater"),
        ("[[dts.task]]\nexec_s=nan", "number 1: exec_s must be"),
        ("[[dts.task]]\nexec_s=true", "exec_s must be a number, not 'True'"),
        ("[[dts.task]]\nexec=1", "exec is not a known key; did you mean exec_s?"),
        ("[[dts.task]]\nrepeat=2", "number 1: exec_s is not set"),
        ("[[dts.task]]\nexec_s=1\nrepeat=1.5", "repeat must be a whole number"),
        ("[[dts.task]]\nexec_s=1\nrepeat=1000000000000", "and the limit is 200,000"),
        ('[[dts.task]]\nexec_s=1\ndependencies=["a..b"]', "dependencies must be paths"),
        ("[dts]\ntask=[1]", "must be [[dts.task]] tables"),
        ('[dts]\npolicy="fifo"', "mine.toml:3: dts.policy must be 'queue' or 'static'"),
        ('script="a.py"\n[[dts.task]]\nexec_s=1', "one or the other"),
        ("[sweep]\nranks=[0]", "sweep.ranks must be greater"),
        (
            '[sweep]\nranks=[5]\n[launch]\nbackend="slurm"\nnodes=2\nprocs_per_node=4',
            "spread evenly",
        ),
    ],
)
def test_what_is_refused(text, complaint):
    (finding,) = checks.check(written(text))
    assert finding.severity == "error"
    assert complaint in finding.message


def test_a_task_as_people_type_it():
    typed = '[DTS]\nPolicy=" Static"\n[[DTS.Task]]\nExec-S="0.5"\ndependencies=" a.b. "'
    clean = '[dts]\npolicy="static"\n[[dts.task]]\nexec_s=0.5\ndependencies=["a.b"]'
    assert written(typed).script() == written(clean).script()


def test_keys_without_effect_and_missing_files():
    mine = written('[quantize]\ncheckpoint="nowhere"\nlayers=2')
    found = {finding.rule: finding.keys for finding in gate.prepare(mine).findings}
    assert found.items() >= {
        ("no-effect", ("quantize.layers",)),
        ("missing-file", ("quantize.checkpoint",)),
    }


def test_a_scaling_run_starts_from_one_rank():
    found, _ = steps("sweep.ranks=4,2,4")
    labels = ["1 rank", "2 ranks, queue", "2 ranks, static", "4 ranks, queue", "4 ranks, static"]
    assert [label for label, _ in found] == labels


def test_a_scaling_run_takes_only_the_nodes_that_a_step_needs():
    sets = ["launch.backend=slurm", "launch.nodes=2", "launch.procs_per_node=4"]
    found, script = steps(*sets, "sweep.ranks=4,6", "sweep.policies=queue")
    sizes = [re.search(r"--nodes=(\d).*--nproc-per-node (\d)", line).groups() for _, line in found]
    assert sizes == [("1", "1"), ("1", "4"), ("2", "3")]
    assert "#SBATCH --nodes=2" in script
    assert "gpus" not in script


@needs_torch
@pytest.mark.slow
def test_the_bundled_example_quantises():
    job = moetui_json("run", "dts-quantize", "--set=quantize.clip_candidates=2", "--wait")
    report = moetui_json("report", job["id"])
    (run,), (result,) = report["dts"], report["quantize"]
    folder = Path(job["log"]).with_name("quantized")
    files = len([*folder.glob("*.safetensors")])
    assert (run["rank"], run["tasks"], run["world_size"], len(run["executors"])) == (
        0,
        files,
        2,
        files,
    )
    assert run["speedup"] == pytest.approx(run["exec_s"] / run["wall_s"], rel=0.01)
    assert json.loads((folder / "quantization.json").read_text())["result"].items() < result.items()
    assert (result["path"], result["experts"]) == (str(folder), 32)
    assert 0.5 < result["size_gib"] / result["source_gib"] < 0.6
    assert [row["layer"] for row in report["quantize_layers"]] == [1, 2, 3, 4]
    assert str(folder) in moetui("report", job["id"]).stdout
    again = moetui("run", "dts-quantize", f"--set=quantize.output={folder}", status=1)
    assert "holds an earlier result" in again.stdout + again.stderr


@needs_torch
@pytest.mark.slow
def test_a_scaling_run_is_judged_against_its_own_run_on_one_rank():
    Path("engines").mkdir()
    Path("engines/__init__.py").write_text("raise SystemExit('shadowed')")
    written(
        """[sweep]
        ranks = [2]
        policies = ["static"]
        [[dts.task]]
        exec_s = 0.3
        repeat = 3
        dependencies = ["train.$(touch pwned)"]
        """
    )
    report = moetui_json("report", moetui_json("run", "mine.toml", "--wait")["id"])
    (alone, shared), (_, point) = report["dts"], report["scaling"]
    assert (alone["speedup"], shared["executors"]) == (None, [0, 1, 0])
    assert point["speedup"] == pytest.approx(alone["wall_s"] / shared["wall_s"], abs=1e-3)
    assert (point["ranks"], point["policy"], point["limit"]) == (2, "static", "dependencies")
    assert not Path("pwned").exists()


@needs_torch
@pytest.mark.slow
def test_the_report_blames_the_rank_whose_task_raised():
    Path("mine.py").write_text(
        """
import time
import torch.distributed as dist
from engines.dts import DistributedTaskScheduler

dist.init_process_group("gloo")
scheduler = DistributedTaskScheduler(None, policy="static")
scheduler.submit(time.sleep, (600,))
scheduler.submit(int, ("eight",))
try:
    scheduler.run()
finally:
    time.sleep(0.05 * dist.get_rank())  # so that the bystander speaks first
"""
    )
    written('script = "mine.py"\n[launch]\nprocs_per_node = 2')
    job = moetui_json("run", "mine.toml", "--wait", status=1)
    failure = moetui_json("report", job["id"], status=1)["failure"]
    assert (failure["kind"], failure["rank"]) == ("exception", 1)
    assert "invalid literal" in failure["text"]
    assert "task t1 (int) failed on rank 1" in moetui("logs", job["id"]).stdout


@needs_torch
@pytest.mark.slow
def test_the_manual():
    for text in blocks("docs/dts.md", "toml"):
        Path("example.toml").write_text(text)
        assert checks.check(profile.load("example.toml")) == []
    program, _ = blocks("docs/dts.md", "python")
    Path("mine.py").write_text(f"{program}assert all((m.weight == 0).any() for m in model)")
    written('script = "mine.py"\n[launch]\nprocs_per_node = 2')
    job = moetui_json("run", "mine.toml", "--wait")
    assert moetui_json("report", job["id"])["dts"][0]["tasks"] == 8
