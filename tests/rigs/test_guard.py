"""The guard in real Slurm jobs, and the probe in real ranks. No client of moetui runs meanwhile."""

import re
import subprocess
from pathlib import Path

import psutil
import pytest

from benchmarks import guard_trials
from engines.jobs import processes, store
from engines.megatron import checkpoints
from tests.guarding import events, launch, lay_out, told
from tests.support import eventually, moetui_json, needs_trainer

pytestmark = pytest.mark.rig
ON_SLURM = "launch.backend=slurm"


def update(job, setting):
    subprocess.run(["scontrol", "update", f"job={job.slurm_id}", setting], check=True)


def losses(*jobs):
    """By step. A step that was repeated must have had the same loss."""
    text = "".join(job.log.read_text() for job in jobs)
    found = sorted(
        {(int(n), loss) for n, loss in re.findall(r" iteration +(\d+)/.*lm loss: (\S+)", text)}
    )
    assert len(dict(found)) == len(found)
    return dict(found)


def rank(job, number):
    wanted = {
        "SLURM_JOB_ID": job.slurm_id,
        "RANK": str(number),
        "MOETUI_JOB_FOLDER": str(job.folder.path),
    }
    found = psutil.process_iter(["environ"])
    return next(p for p in found if wanted.items() <= (p.info["environ"] or {}).items())


@needs_trainer
def test_training_survives_a_killed_rank_a_hang_and_a_time_limit(cluster):
    def run(*sets):
        flags = ["train-iters=100000", "lr-warmup-fraction=0.0001", "hidden-dropout=0.1"]
        words = [f"--set={each}" for each in (*sets, *(f"megatron.{flag}" for flag in flags))]
        return store.find(moetui_json("run", "tiny-moe", *words)["id"])

    def goes_on(job, *earlier):
        start = max(losses(job, *earlier), default=0)
        eventually(lambda: max(losses(job), default=0) > start + 6, 400)

    lay_out()
    guard = [
        "on_failure=restart",
        "on_stall=restart",
        "stall_s=12",
        "save_before_limit=50s",
        "notify=./tell",
    ]
    first = run(
        *(f"guard.{each}" for each in guard),
        *(ON_SLURM, "launch.nodes=2", "launch.procs_per_node=1", "launch.slurm.time=60"),
        *("megatron.save=saved", "megatron.save-interval=4"),
    )
    goes_on(first)
    rank(first, 0).kill()
    eventually(lambda: "restarted" in events(), 200)
    goes_on(first)
    rank(first, 1).suspend()
    eventually(lambda: events().count("restarted") == 2, 400)
    goes_on(first)
    update(first, "EndTime=now+49")
    second = store.find(eventually(lambda: told()[-1]["new_job"], 200))
    eventually(first.folder.read_exit, 100)
    goes_on(second, first)
    assert min(losses(second)) == max(losses(first)) + 1  # no step was lost to the limit
    store.stop(second)

    said = [each for each in told() if each["event"] != "slow"]
    assert [
        each["event"] for each in said
    ] == "failed restarted stalled failed restarted restarted".split()
    assert [said[2]["failure"][key] for key in ("kind", "rank", "host")] == ["hang", 1, "node02"]
    disturbed = losses(first, second)
    assert losses(store.wait(run(f"megatron.exit-interval={max(disturbed)}"))) == disturbed
    causes = {row["cause"]: row for row in moetui_json("goodput", first.id)["causes"]}
    assert causes["stalls"]["seconds"] > 12
    assert causes["stalls"]["gpu_hours"] == pytest.approx(2 * causes["stalls"]["seconds"] / 3600)


def test_a_host_with_a_faulty_gpu_is_left_out(cluster):
    sets = [f"--set={each}" for each in (ON_SLURM, "guard.on_failure=restart", "env.FAULTS=ecc@6")]
    ran = moetui_json("run", lay_out(), *sets, "--wait")
    first, second = store.find(ran["id"]), store.find(ran["continuations"][0]["id"])
    assert (first.nodes, second.nodes, second.state) == ("node01", "node02", "succeeded")
    assert (min(losses(second)), second.record.continues) == (5, first.id)


def test_a_cancelled_job_is_not_restarted_and_a_requeued_one_continues(cluster):
    job = launch("hang@10 hang@11", ON_SLURM, "guard.on_failure=restart")
    eventually(lambda: 9 in losses(job))
    Path("saved/iter_0000008/state.pt").write_bytes(b"PK")
    subprocess.run(["scontrol", "requeue", job.slurm_id], check=True)
    eventually(lambda: subprocess.check_output(["squeue", "-h", "-o%T"]) == b"PENDING\n")
    update(job, "StartTime=now+3")
    eventually(lambda: 10 in losses(job), 200)
    assert job.log.read_text().count("iteration 5/") == 2
    assert moetui_json("inspect", job.id)["ranks"][0]["host"] == "node01"
    subprocess.run(["scancel", job.slurm_id], check=True)
    assert store.wait(job).state == "stopped"
    assert (Path("attempts").read_text(), "restarted" in events()) == ("xx", False)
    assert checkpoints.to_continue_from(Path("saved")) == 8


@needs_trainer
def test_the_probe_names_a_rank_that_holds_the_gil_and_all_keeps_to_loopback():
    with guard_trials.running(4, ["gil", 2, 5, "async", 0.01]) as job:
        guard_trials.reach(job, 4)
        found = moetui_json("inspect", job.id, status=1)
        sockets = [each for p in processes.search(job.id) for each in p.net_connections()]
    assert (found["culprits"], found["fault"]) == ([2], "gil")
    assert found["ranks"][2]["code"] == "sum(range(10**15))"
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
