"""The step runner, with plain shell commands for steps."""

import subprocess
from pathlib import Path

import psutil
import pytest

from engines.errors import UserError
from engines.jobs import processes, script, store, sweep
from engines.jobs.plan import JobPlan
from engines.jobs.sweep import Sweep, SweepStep
from engines.logs.formats.sweep_marks import SweepLog
from tests.support import AWKWARD, eventually


def plan_of(*scripts, resume="stopped", folder="out", setup=()):
    steps = [
        SweepStep(f"number {n}", f"logs/{n}.log", ("bash", "-c", f"echo {n} >> ran; {text}"))
        for n, text in enumerate(scripts, 1)
    ]
    return sweep.planned(JobPlan((), Path.cwd(), setup=setup), Sweep(folder, steps, "^=", resume))


def start(plan):
    return store.launch(plan, name="sweep", kind="command", snapshot="")


def log_of(text):
    log = SweepLog()
    for number, line in enumerate(text.splitlines()):
        log.read(number, line)
    return log


def run(plan):
    done = subprocess.run(["bash", "-c", script.render(plan)], capture_output=True, text=True)
    return done.returncode, log_of(done.stdout), done.stdout + done.stderr


def ran():
    return "".join(Path("ran").read_text().split())


@pytest.mark.parametrize("setup", [(), ("set -euo pipefail",)])
def test_a_failed_step_is_recorded_with_its_cause_and_the_rest_still_run(setup):
    steps = "echo ValueError: bad; echo bye; exit 3", "printf unended", "kill -9 $$", "exit 4"
    status, log, _ = run(plan_of(*steps, setup=setup))
    assert status == 1
    assert [(step.state, step.cause) for step in log.steps.values()] == [
        ("failed", "ValueError: bad"),
        ("succeeded", ""),
        ("failed", "ended by SIGKILL"),
        ("failed", "exit status 4"),
    ]
    assert (log.progress.done, log.progress.total) == (4, 4)
    assert "unended\n[step 2/4] succeeded" in Path("out/logs/2.log").read_text()


def test_a_stopped_sweep_resumes_and_repeats_the_results_that_it_had():
    plan = plan_of("echo =result; echo noise", "[ -e go ] || sleep 60", "true")
    job = start(plan)
    eventually(lambda: Path("ran").exists() and ran() == "12")
    assert store.stop(job).state == "stopped"
    assert log_of(job.log.read_text()).steps[1].state == "succeeded"
    assert processes.search(job.id) == []
    Path("go").touch()
    status, log, text = run(plan)
    assert (status, ran(), log.folder) == (0, "1223", str(Path("out").absolute()))
    assert log.steps[1].is_kept
    assert "=result" in text
    assert "noise" not in text


def test_a_sweep_that_ended_is_repeated_elsewhere_unless_told_to_retry():
    steps = "true", "[ -e mended ]"
    run(plan_of(*steps))
    before = Path("out/logs/2.log").read_text()
    assert run(plan_of(*steps))[1].folder.endswith("out/run-2")
    Path("mended").touch()
    status, log, _ = run(plan_of(*steps, resume="always"))
    assert (status, ran()) == (0, "12122")
    assert log.folder.endswith("out/run-2")
    assert Path("out/logs/2.log").read_text() == before


def test_neither_a_running_sweep_nor_a_different_one_is_resumed():
    waits = "[ -e go ] || { touch go; sleep 60; }"
    job = start(plan_of("true", waits))
    eventually(Path("go").exists)
    assert run(plan_of("true", waits))[1].folder.endswith("run-2")
    store.stop(job)
    assert run(plan_of("true", "true"))[1].folder.endswith("run-3")


def test_what_a_step_leaves_running_is_ended_before_the_next():
    status, _, _ = run(plan_of("sleep 60 & echo $! > pid", "true"))
    pid = int(Path("pid").read_text())
    assert status == 0
    assert not psutil.pid_exists(pid) or not processes.is_alive(psutil.Process(pid))


def test_words_stay_words():
    command = ("bash", "-c", 'printf "%s\\0" "$@" > words', "-", *AWKWARD)
    step = SweepStep("$(touch pwned) *", "a b/`touch pwned`.log", command)
    _, log, _ = run(sweep.planned(JobPlan((), Path.cwd()), Sweep("it's $HOME", [step], "=")))
    assert Path("words").read_text().split("\0")[:-1] == AWKWARD
    assert log.steps[1].label == step.label
    assert Path("it's $HOME", step.log).exists()
    assert not Path("pwned").exists()


def test_a_folder_that_cannot_be_made_runs_nothing():
    Path("file").touch()
    status, _, text = run(plan_of("true", folder="file/out"))
    assert status == 1
    assert "cannot write results in file/out" in text
    assert not Path("ran").exists()


def test_too_many_steps_are_refused():
    with pytest.raises(UserError, match="the limit is 2,000"):
        plan_of(*["true"] * 2001)


def test_what_a_step_prints_is_private_and_what_it_writes_is_not():
    run(plan_of("touch out/own", setup=("umask 022",)))
    modes = [Path("out", name).stat().st_mode & 0o777 for name in ("logs/1.log", ".sweep", "own")]
    assert modes == [0o600, 0o700, 0o644]


def test_a_steps_log_holds_no_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a.b*c\\d&e")
    run(plan_of(f'echo "$HF_TOKEN and $HF_TOKEN, hf_{"x" * 30} but hf_home"'))
    assert "\n****** and ******, ****** but hf_home\n" in Path("out/logs/1.log").read_text()


def test_nor_does_the_cause_of_its_failure(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-hunter2")
    run(plan_of('echo "ValueError: bad $HF_TOKEN"; exit 1'))
    assert Path("out/logs/1.log").read_text().endswith(" s: ValueError: bad ******\n")


def test_nor_the_log_of_a_killed_step_once_it_is_resumed(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-hunter2")
    plan = plan_of('[[ -e again ]] || { echo "$HF_TOKEN"; sleep 600; }')
    log, job = Path("out/logs/1.log"), start(plan)
    eventually(lambda: Path("out/.sweep/1.out").exists() and Path("out/.sweep/1.out").read_text())
    for end in (psutil.Process.suspend, psutil.Process.kill):  # so that none can tidy up
        for process in processes.search(job.id):
            end(process)
    store.wait(job)
    assert "hunter2" in log.read_text()
    Path("again").touch()
    assert run(plan)[0] == 0
    assert "\n******\n" in log.read_text()
