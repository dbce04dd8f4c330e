import subprocess
from pathlib import Path

import pytest

from engines.jobs import store
from engines.megatron.args import MegatronArgs
from profiles.actions import checks, grid
from profiles.core import profile
from profiles.kinds.script import edits, own_logs
from tests.support import eventually, iteration_line, moetui, moetui_json

SCRIPT = """#!/bin/bash
{head}
OUT=$PWD/out
LOG=$OUT/train.log
mkdir -p $OUT
torchrun --nproc_per_node 1 pretrain_gpt.py --num-layers 2 --hidden-size 64 --lr ${{LR:-1e-4}} \\
    --save $OUT/ckpt --load $OUT/ckpt --tensorboard-dir $OUT/tb {ending}
"""


def launch(script, *words, status=0):
    return moetui_json("run", *words, "--", "bash", "-c", script, status=status)


def states(jobs):
    return [store.find(job["id"]).state for job in jobs]


def test_points_take_turns_and_the_failed_are_run_again():
    script = "echo +$A >> order; sleep 0.1; echo -$A >> order; [ $A != 2 ] || [ -e mended ]"
    jobs = launch(script, "--grid", "env.A=1,2,3", "--wait", status=1)
    assert [(job["name"], job["state"]) for job in jobs] == [
        ("A=1", "succeeded"),
        ("A=2", "failed"),
        ("A=3", "succeeded"),
    ]
    assert Path("order").read_text().split() == ["+1", "-1", "+2", "-2", "+3", "-3"]
    (group,) = {job["group"] for job in jobs}
    Path("mended").touch()
    (again,) = moetui_json("rerun", group, "--wait")
    assert (again["name"], again["group"], again["state"]) == ("A=2", group, "succeeded")
    assert moetui_json("compare", group)["jobs"] == [jobs[0]["id"], again["id"], jobs[2]["id"]]
    assert "has failed" in moetui("rerun", group, status=2).stderr


def test_a_group_stops_as_one_and_no_stop_lets_a_point_jump_the_queue():
    jobs = launch("touch ran-$A; sleep 600", "--grid", "env.A=1,2,3")
    eventually(Path("ran-1").exists)
    moetui("stop", jobs[1]["id"])
    assert states(jobs) == ["running", "stopped", "queued"]
    assert [job["state"] for job in moetui_json("stop", jobs[0]["group"])] == ["stopped"] * 3
    assert [path.name for path in Path().glob("ran-*")] == ["ran-1"]


def test_on_slurm_each_job_waits_for_all_before_it_in_its_lane(slurm):
    words = ["--set=launch.backend=slurm", "--grid=env.A=1,2,3,4,5", "--at-once=2"]
    ids = [job["slurm_id"] for job in launch("true", *words)]
    submitted = [call for call in slurm.calls if "--parsable" in call]
    waits = [[w.split(":")[1:] for w in call if w.startswith("--dependency")] for call in submitted]
    assert waits == [[], [], [ids[:1]], [ids[1:2]], [[ids[0], ids[2]]]]


def test_invalid_points_are_listed_and_nothing_is_launched():
    done = moetui("run", "tiny-moe", "--grid", "num-experts=4,3", "--grid=lr=1e-3,x", status=1)
    assert "num-experts=3,lr=1e-3: --num-experts 3 is not divisible by EP 2" in done.stderr
    assert "num-experts=4,lr=x: " in done.stderr
    assert not store.list_jobs()
    jobs = launch("true", "--grid", "launch.cwd=.,missing", "--skip-invalid")
    assert [job["name"] for job in jobs] == ["cwd=."]


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        (["lr"], "expected a key"),
        (["lr=1,1"], "1 is given twice"),
        (["lr=1", "megatron.LR=2"], "key is given twice"),
        ([f"env.{name}=1,2,3,4,5,6,7" for name in "ABC"], "at most 256 points"),
    ],
)
def test_a_grid_that_makes_no_sense(axes, cause):
    assert cause in moetui("run", "tiny-moe", *(f"--grid={a}" for a in axes), status=2).stderr


def test_names_hold_no_secret_and_values_may_hold_commas():
    axes = ["env.HF_TOKEN=hunter2-a,hunter2-b", "megatron.moe-layer-freq= [0,1,1,1] , 1,"]
    names = [point.name for point in grid.prepare(profile.load("tiny-moe"), axes).points]
    assert names[:2] == ["HF_TOKEN=#1,layer-freq=[0,1,1,1]", "HF_TOKEN=#1,layer-freq=1"]


@pytest.mark.parametrize(
    ("head", "ending"),
    [
        ("", "> $LOG 2>&1"),
        ("", '2>&1 | tee "$OUT/log"'),
        ("#SBATCH --output=run.out", ""),
    ],
)
def test_a_scripts_points_share_no_folder_or_log(head, ending):
    Path("train.sh").write_text(SCRIPT.format(head=head, ending=ending))
    checked = grid.prepare(profile.load("train.sh"), ["LR=1e-4,3e-4"])
    assert any(said.endswith(f"/ckpt/{checked.group}/POINT") for said in checked.changes)
    written = []
    for point, rate in zip(checked.points, ["1e-4", "3e-4"], strict=True):
        own = point.request.profile
        given = MegatronArgs(checks.training_of(own).words).given
        assert (given["lr"], given["load"]) == ([rate], given["save"])
        (log,) = own_logs.shared(edits.edited(own.spec()), True)
        written += [log, *given["save"], *given["tensorboard-dir"]]
    assert len(set(written)) == 6


def test_a_group_is_ranked_with_its_noise_and_without_an_early_crash():
    for name, steps, loss in (("a", 200, 3.0), ("b", 300, 2.0), ("c", 3, 1.0), ("d", 250, 2.5)):
        lines = (iteration_line(n, loss + n % 2 / 10, 300, 900 / loss) for n in range(1, steps + 1))
        Path(name).write_text("".join(lines))
    jobs = launch("cat $F; [ $F != c ]", "--grid=env.F=a,b,c,d", "--at-once=4", "--wait", status=1)
    group = jobs[0]["group"]
    found = moetui_json("compare", group, "--sort", "loss")
    assert found["names"] == ["F=b", "F=d", "F=a", "F=c"]
    assert found["differences"] == [{"key": "env.F", "values": [*"bdac"]}]
    loss = found["means"]["Loss: train"]
    assert (loss["last_step"], loss["values"]) == (200, pytest.approx([2.05, 2.55, 3.05, None]))
    assert 0.005 < found["noise"]["Loss: train"][0] < 0.02
    for metric in ("step_s", "throughput", "F"):
        assert moetui_json("compare", group[-6:], "--sort", metric)["names"][0] == "F=a"
    assert "2.050 ±0.011" in moetui("compare", group).stdout
    assert "they have loss, step_s" in moetui("compare", group, "--sort=x", status=2).stderr


def test_a_point_that_has_just_begun_does_not_set_the_step_that_ranks_the_others():
    for name, steps, loss in (("a", 200, 3.0), ("b", 200, 2.0), ("c", 3, 1.0)):
        Path(name).write_text("".join(iteration_line(n, loss, 200) for n in range(1, steps + 1)))
    jobs = launch(
        "cat $F; [ $F != c ] || { touch begun; sleep 600; }", "--grid=env.F=a,b,c", "--name=x"
    )
    eventually(Path("begun").exists)
    found = moetui_json("compare", "x", "--sort", "loss")
    assert found["jobs"] == [jobs[at]["id"] for at in (1, 0, 2)]
    assert "has not come half as far" in moetui("compare", "x").stdout
    assert found["means"]["Loss: train"]["last_step"] == 200


@pytest.mark.parametrize(
    ("field", "best"),
    [("perf/time_per_step", "low"), ("timing_s/reward", "low"), ("critic/reward", "high")],
)
def test_more_is_better_only_for_what_is_no_cost(field, best):
    for name, value in (("low", 1), ("high", 2)):
        lines = (f"step:{n} - actor/pg_loss:0.1 - {field}:{value}.0\n" for n in range(1, 9))
        Path(name).write_text("".join(lines))
    assert moetui_json("compare", "low", "high", "--sort", field)["names"][0] == best


def test_a_job_is_found_by_its_name_or_note():
    one, _ = (launch("true", "--name", name, "--wait") for name in ("baseline", "other"))
    assert moetui_json("report", "baseline")["job"]["id"] == one["id"]
    moetui("label", "baseline", "--name", "first", "--note", "Before the Router fix")
    for words in ("FIRST", "router before"):
        assert [job["id"] for job in moetui_json("jobs", "--find", words)] == [one["id"]]
    assert moetui_json("label", "first", "--note", "")["note"] is None


def test_a_job_records_the_changes_that_it_ran():
    Path("model.py").write_text("lr = 1\n")
    commit = "git -c user.name=test -c user.email=test@example.invalid commit -m Start"
    subprocess.run(
        f"git init && git add . && {commit}", shell=True, check=True, capture_output=True
    )
    clean = launch("true")
    Path("model.py").write_text("lr = 2\n")
    changed = launch("true")
    Path("model.py").write_text("lr = 3\n")
    printed = moetui_json("compare", clean["id"], changed["id"])["differences"]
    assert [difference["key"] for difference in printed] == ["uncommitted changes"]
    assert "-lr = 1\n+lr = 2\n" in moetui("code", changed["id"]).stdout
