"""Against real Slurm."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from engines.jobs import store
from engines.jobs.slurm import backend, client, node_use, queue_cache
from profiles.core import monitoring
from tests.support import AWKWARD, MOETUI, eventually, moetui, moetui_json, needs_trainer
from tests.training import STARVING_SCRIPT
from tests.tui_app.driving import Terminal

pytestmark = [pytest.mark.rig, pytest.mark.usefixtures("cluster")]
ON_SLURM = "--set=launch.backend=slurm"


def submit(script, *sets):
    words = [f"--set={assignment}" for assignment in sets]
    return store.find(moetui_json("run", ON_SLURM, *words, "--", "bash", "-c", script)["id"])


def until(job, condition, timeout=60):
    return eventually(lambda: condition(now := store.find(job.id)) and now, timeout)


def slurm(*words):
    return subprocess.check_output(list(map(str, words)), text=True).strip()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(queue_cache, "STEADY_S", 2)


@needs_trainer
def test_a_chain_trains_on_two_nodes_and_plots_as_one_run():
    flags = ["save=saved", "train-iters=8", "exit-interval=4"]
    sets = ["launch.nodes=2", "launch.procs_per_node=1", *(f"megatron.{flag}" for flag in flags)]
    words = [f"--set={assignment}" for assignment in sets]
    first = moetui_json("run", "tiny-moe", ON_SLURM, *words, "--chain", 2, "--wait")
    second, third = (store.find(job["id"]) for job in first["continuations"])
    assert (first["state"], first["nodes"]) == ("succeeded", "node[01-02]")
    assert "at iteration 4" in second.log.read_text()
    assert third.log.read_text() == "training is complete at step 8\n"
    losses = monitoring.whole(third).charts[0].curves["train"].points
    assert [step for step, _ in losses] == list(range(1, 9))
    assert losses[-1][1] < 0.85 * losses[0][1]
    assert [node.name for node in node_use.read(second.folder.path)] == ["node01", "node02"]


@needs_trainer
def test_a_rehearsal_goes_to_slurm_and_outlasts_the_connection():
    Path("train.sh").write_text(STARVING_SCRIPT)
    moetui("import", "train.sh", "-o", ".")
    with Terminal(MOETUI, "train.toml") as first:
        first.sees("no tokens")
        first.type("R")
        first.sees("Through Slurm")
        first.type("\r")
        first.sees("on the CPUs of one node")
        first.type("\r")
        first.sees("train-rehearsal")
        eventually(lambda: first.read() and any(job.slurm_id for job in store.list_jobs()))
        os.close(first.controller)
    job = store.wait(store.list_jobs()[0])
    assert (job.state, job.nodes) == ("succeeded", "node01"), job.log.read_text()
    with Terminal(MOETUI, "watch", job.id) as second:
        second.sees("5/5")


def test_users_text_stays_text(tmp_path, monkeypatch):
    odd = "100%j 'a' $(touch pwned) #"
    monkeypatch.setenv("MOETUI_HOME", str(tmp_path / odd))
    monkeypatch.setenv("SQUEUE_STATES", "PENDING")
    Path(odd).mkdir()
    sets = [f'launch.slurm.comment={odd}\\"', f"launch.cwd={odd}", "env.LIST=a,b"]
    show = 'printf "<%s>" "$LIST" "$@"; squeue -h -t all -j "$SLURM_JOB_ID" -o %k'
    words = [ON_SLURM, *(f"--set={assignment}" for assignment in sets), "--wait", "--"]
    job = moetui_json("run", *words, "bash", "-c", show, "-", *AWKWARD)
    assert (
        Path(job["log"]).read_text() == "".join(f"<{w}>" for w in ["a,b", *AWKWARD]) + f'{odd}\\"\n'
    )
    assert not list(tmp_path.rglob("pwned"))


def test_the_users_own_output_is_kept_and_its_folder_made():
    job = store.wait(submit("echo out; echo err >&2; exit 3", "launch.slurm.output=new/%x-%j.out"))
    assert (job.state, job.exit_code) == ("failed", 3)
    assert Path(f"new/bash-{job.slurm_id}.out").read_text() == job.log.read_text() == "out\nerr\n"


def test_slurms_refusal_is_passed_on():
    done = moetui("run", ON_SLURM, "--set=launch.slurm.partition=nope", "--", "true", status=1)
    assert "invalid partition" in done.stderr.lower()
    assert store.list_jobs() == []
    assert client.partitions()[0].name == "gpu"


@pytest.mark.usefixtures("impatient")
def test_a_pending_reason_and_cancelling():
    hog = submit("sleep 300", "launch.nodes=2", "launch.procs_per_node=8")
    until(hog, lambda job: job.state == "running")
    waiting = submit("true", "launch.procs_per_node=1")
    until(waiting, lambda job: job.reason in ("Resources", "Priority"))
    for job in (waiting, hog):
        assert moetui_json("stop", job.slurm_id)["state"] == "stopped"
        assert until(job, lambda job: job.is_settled).state == "stopped"


@pytest.mark.usefixtures("impatient")
def test_a_requeue_keeps_the_log_and_counts_the_last_attempt():
    job = submit('echo attempt ${SLURM_RESTART_COUNT:-0}; [ "$SLURM_RESTART_COUNT" ] || sleep 300')
    eventually(job.log.read_text)
    slurm("scontrol", "requeue", job.slurm_id)
    until(job, lambda job: job.state == "queued" and "requeued" in job.reason)
    # A node refuses a job whose credential it has just revoked, so Slurm would wait two minutes.
    eventually(lambda: slurm("squeue", "-h", "-o%T", "-j", job.slurm_id) == "PENDING")
    slurm("scontrol", "update", f"job={job.slurm_id}", "StartTime=now+3")
    assert store.wait(store.find(job.id)).state == "succeeded"
    assert re.findall(r"attempt \d", job.log.read_text()) == ["attempt 0", "attempt 1"]
    assert moetui_json("report", job.id)["failure"] is None


def test_a_time_limit():
    job = submit("echo begun; sleep 300", "launch.slurm.time=10")
    eventually(job.log.read_text)
    slurm("scontrol", "update", f"job={job.slurm_id}", "EndTime=now+1")
    job = store.wait(job)
    assert (job.state, job.reason) == ("failed", "time limit")
    assert moetui_json("report", job.id, status=1)["failure"]["kind"] == "time_limit"


def test_a_signal_for_the_batch_script_reaches_the_users_trap():
    job = submit(
        "echo begun; until [ -e go ]; do sleep 0.1; done", "launch.setup=trap 'echo caught' USR1"
    )
    eventually(job.log.read_text)
    slurm("scancel", "--batch", "--signal=USR1", job.slurm_id)
    eventually(lambda: "caught" in job.log.read_text())
    Path("go").touch()
    assert store.wait(job).state == "succeeded"


@needs_trainer
@pytest.mark.parametrize(("launcher", "name"), [("torchrun", "USR1"), ("srun", "TERM")])
def test_a_signal_before_the_time_limit_ends_training_with_a_checkpoint(launcher, name):
    sets = ["nodes=2", "procs_per_node=1", f"launcher={launcher}", f"slurm.signal=B:{name}@300"]
    flags = ["save=saved", "train-iters=100000", "exit-signal-handler=true"]
    words = [*(f"--set=launch.{s}" for s in sets), *(f"--set=megatron.{flag}" for flag in flags)]
    job = store.find(moetui_json("run", "tiny-moe", ON_SLURM, *words)["id"])
    eventually(lambda: "lm loss" in job.log.read_text(), 180)
    slurm("scancel", "--batch", f"--signal={name}", job.slurm_id)
    assert store.wait(job).state == "succeeded", job.log.read_text()
    last = moetui_json("report", job.id)["iterations"][-1]["iteration"]
    assert Path("saved/latest_checkpointed_iteration.txt").read_text() == str(last)


def test_a_dead_rank_frees_the_allocation():
    sets = ["launch.nodes=2", "launch.srun.label=true"]
    job = submit('[ "$SLURM_NODEID" = 0 ] && sleep 300; exit 3', *sets)
    assert until(job, lambda job: not job.is_live).state == "failed"


def test_the_ranks_get_their_variables_and_cores_whatever_is_exported():
    sets = ["launch.slurm.export=NONE", "env.MINE=1", "launch.srun.label=true"]
    job = submit("echo $MINE $SLURM_CPUS_PER_TASK", *sets, "launch.procs_per_node=1")
    assert store.wait(job).log.read_text() == "0: 1 4\n"


def test_a_job_that_slurm_has_forgotten_holds_up_no_other():
    assert store.wait(submit("true", "launch.slurm.dependency=afterany:99999")).state == "succeeded"


def test_a_controller_that_is_down(cluster, impatient):
    job = submit("until [ -e go ]; do sleep 0.1; done")
    until(job, lambda job: job.state == "running")
    controller = int((cluster / "run/slurmctld.pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        assert until(job, lambda job: job.problem).state == "running"
        Path("go").touch()
        assert store.wait(job).state == "succeeded"
    finally:
        os.kill(controller, signal.SIGCONT)


def test_a_job_from_plain_sbatch_is_listed_read_and_stopped():
    wrap = "echo 'OSError: [Errno 28] No space left on device'; sleep 300"
    number = slurm("sbatch", "--parsable", "-J", "by hand", "-o", "%x-%j.out", "--wrap", wrap)
    eventually(lambda: [path for path in Path().glob("*.out") if path.read_text()])
    (job,) = [job for job in moetui_json("jobs", "--all") if job["id"] == number]
    assert (job["name"], job["state"]) == ("by hand", "running")
    assert moetui_json("report", number, status=1)["failure"]["kind"] == "disk"
    moetui("stop", number)
    eventually(lambda: not slurm("squeue", "-h"))


@pytest.mark.parametrize(("answer", "jobs"), [("\n", 0), ("y\n", 1)])
def test_heavy_work_on_the_login_node_is_asked_about(answer, jobs):
    with Terminal(MOETUI, "run", "--", sys.executable, "-c", "pass") as terminal:
        terminal.sees("Run it on the login node?")
        terminal.type(answer)
        assert terminal.process.wait() == 1 - jobs
    assert len(store.list_jobs()) == jobs


@pytest.mark.parametrize("sets", [[], ["--set=launch.slurm.hold=true"]], ids=["runs", "waits"])
def test_a_job_is_kept_though_moetui_dies_before_sbatch_answers(sets, tmp_path, monkeypatch):
    fatal = tmp_path / "sbatch"
    fatal.write_text(
        f'#!/bin/sh\n[ "$1" = --test-only ] && exit\n{shutil.which("sbatch")} "$@" > number\n'
        "kill -9 $PPID\n"
    )
    fatal.chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    moetui("run", ON_SLURM, *sets, "--", "true", env=env, status=-signal.SIGKILL)
    monkeypatch.setattr(backend, "_ANSWERS_WITHIN_S", 0 if sets else 1000)
    (job,) = store.list_jobs()
    job = until(job, lambda now: now.slurm_id and (now.reason or now.state == "succeeded"))
    assert job.slurm_id == Path("number").read_text().strip()
