import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from engines.errors import UserError
from engines.jobs import local, processes, store
from engines.jobs.job import inspect
from tests.support import MOETUI, eventually, finished, needs_trainer, shell, start


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def rewrite_record(job, **fields):
    path = job.folder.path / "job.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("script", "state", "code"),
    [("true", "succeeded", 0), ("exit 7", "failed", 7), ("kill -KILL $$", "failed", 137)],
)
def test_true_exit_status(script, state, code):
    job = finished(script)
    assert (job.state, job.exit_code) == (state, code)


def test_both_streams_reach_the_log_and_stdin_is_closed():
    assert finished("echo out; echo err >&2; cat").log.read_text() == "out\nerr\n"


def test_the_job_has_the_users_umask_and_default_signals():
    log = finished("umask; yes | head -1; grep SigIgn /proc/self/status").log.read_text()
    mask = subprocess.check_output(["bash", "-c", "umask"], text=True)
    printed, ignored = log.split("SigIgn:")
    assert printed == f"{mask}y\n"
    # Signals 1 to 31. glibc keeps the next two to itself, and leaves them ignored under make.
    assert int(ignored, 16) & 0x7FFF_FFFF == 0


def test_the_folder_is_private():
    job = finished("true")
    for path in [job.folder.path, *job.folder.path.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_a_job_outlives_the_session_that_started_it():
    script = "until [ -e go ]; do sleep 0.05; done; exit 4"
    launcher = subprocess.Popen(
        [MOETUI, "run", "--wait", "--", "bash", "-c", script],
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    )
    (job,) = eventually(lambda: [job for job in store.list_jobs() if job.state == "running"])
    os.killpg(launcher.pid, signal.SIGHUP)
    assert launcher.wait(60) == -signal.SIGHUP
    Path("go").touch()
    assert store.wait(job).exit_code == 4


@pytest.mark.parametrize("setup", ["exit 5", "exec bash -c 'exit 5'", "trap 'exit 5' EXIT"])
def test_set_up_lines_cannot_hide_the_status(setup):
    assert finished("true", [f"launch.setup={setup}"]).exit_code == 5


def test_a_failing_set_up_line_ends_the_job_and_is_named():
    job = finished("echo ran", ['launch.setup=["true", "test -e nothing"]'])
    assert job.log.read_text() == "set-up failed with status 1: test -e nothing\n"
    assert job.state == "failed"


@pytest.mark.parametrize(
    ("lines", "state"),
    [
        (["cd /nowhere && source env.sh"], "failed"),
        (["true && export A='x && y'  # fine", "[[ $A = 'x && y' ]]"], "succeeded"),
        (["[ -f optional.sh ] && source optional.sh"], "succeeded"),
        (["if false && true; then", "false", "fi"], "succeeded"),
        (["true &&", "true && \\", "true"], "succeeded"),
    ],
)
def test_chains_in_set_up_lines(lines, state):
    job = finished("true", [f"launch.setup={json.dumps(lines)}"])
    assert job.state == state
    assert ("set-up failed with status 1" in job.log.read_text()) == (state == "failed")


def test_a_failure_inside_a_sourced_file_does_not():
    Path("activate").write_text("grep nothing /dev/null\nexport FOUND=yes\n")
    job = finished(
        "echo $FOUND $LATER", ["launch.setup=source ./activate", 'env.LATER={expand="$FOUND!"}']
    )
    assert job.log.read_text() == "yes yes!\n"


def test_stop_is_polite_first():
    job = shell(
        "trap 'sleep 0.3; echo saved; exit 0' TERM; touch ready; while :; do sleep 0.1; done",
        ["launch.setup=trap 'echo cleaned' EXIT"],
    )
    eventually(Path("ready").exists)
    stopped = store.stop(job, grace_s=30)
    assert (stopped.state, stopped.exit_code) == ("stopped", 0)
    assert job.log.read_text().split()[-2:] == ["saved", "cleaned"]


@needs_trainer
@pytest.mark.slow
def test_ranks_get_one_signal_and_torchrun_waits_for_them():
    Path("rank.py").write_text(
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('asked'))\n"
        "print('ready'); signal.pause(); time.sleep(3); print('saved')"
    )
    job = start(sys.executable, "-m", "torch.distributed.run", "--standalone", "rank.py")
    eventually(lambda: "ready" in job.log.read_text())
    stopped = store.stop(job, grace_s=60)
    assert job.log.read_text().split()[-3:] == ["ready", "asked", "saved"]
    assert (stopped.state, stopped.exit_code) == ("stopped", 0)


def test_the_firm_part_comes_even_if_whoever_asked_is_gone():
    job = shell("trap 'touch asked' TERM; touch ready; while :; do sleep 0.1; done")
    eventually(Path("ready").exists)
    asker = subprocess.Popen([MOETUI, "stop", job.id, "--grace", "2"], start_new_session=True)
    eventually(Path("asked").exists)
    os.killpg(asker.pid, signal.SIGKILL)
    asker.wait()
    eventually(lambda: inspect(job.folder).state == "stopped")


def test_stop_ends_children_that_hide_or_refuse():
    Path("child").write_text("trap '' TERM; echo $$ >> pids; while :; do sleep 0.1; done")
    job = shell(
        "bash child & setsid bash child & (setsid env -i /bin/bash child &);"
        " bash -c 'echo $$ >> pids; kill -STOP $$' & wait"
    )
    eventually(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) == 4)
    stopped = store.stop(job, grace_s=0.3)
    assert (stopped.state, stopped.exit_code) == ("stopped", 143)
    assert not any(is_alive(int(pid)) for pid in Path("pids").read_text().split())


def test_stop_spares_other_jobs():
    first, second = shell("sleep 100"), shell("sleep 100")
    store.stop(first)
    assert inspect(second.folder).state == "running"


def test_stopping_an_ended_job_ends_its_strays_and_keeps_its_state():
    job = finished("sleep 100 & echo $!")
    with pytest.raises(UserError, match="left a process"):
        store.delete(job)
    assert store.stop(job).state == "succeeded"
    assert not is_alive(int(job.log.read_text()))


def test_a_recycled_pid_is_neither_believed_nor_signalled():
    job = shell("sleep 100")
    eventually(lambda: len(processes.search(job.id)) == 4)  # with the guard that waits
    for process in processes.search(job.id):  # as a restart would, the supervisor first
        process.kill()
    eventually(lambda: not processes.search(job.id))
    with subprocess.Popen(["sleep", "100"]) as bystander:
        (job.folder.path / "pid").write_text(f"{bystander.pid}\n")
        stopped = store.stop(job, grace_s=0)
        assert bystander.poll() is None
        bystander.kill()
    assert (stopped.state, stopped.exit_code) == ("lost", None)
    assert "without an exit status" in stopped.problem


def test_a_job_whose_supervisor_was_killed_still_runs_and_can_be_stopped():
    job = shell("sleep 100")
    eventually(lambda: len(local.workers(job.folder)) == 2)
    os.kill(int((job.folder.path / "pid").read_text()), signal.SIGKILL)
    assert inspect(job.folder).state == "running"
    assert store.stop(job).state == "stopped"
    assert not processes.search(job.id)


def test_a_job_of_another_login_node_is_running_there():
    job = finished("true")
    (job.folder.path / "exit.0").unlink()
    rewrite_record(job, host="another-login-node")
    assert inspect(job.folder).state == "running"
    with pytest.raises(UserError, match="runs on another-login-node"):
        store.stop(job)
    store.delete(job)  # that host may be gone for good
    assert store.list_jobs() == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("job.json", b"", "damaged"),
        ("job.json", b"\xff\xfe{", "damaged"),
        ("job.json", b"[1]", "damaged"),
        ("job.json", b"[" * 100_000, "damaged"),
        ("job.json", b'{"format": 1}', "name"),
        ("job.json", b'{"format": 2}', "newer moetui"),
        ("job.json", None, "No such file"),
        ("exit.0", b"\0\0", "no exit status"),
    ],
    ids=range(8),
)
def test_a_corrupt_folder_is_listed_with_its_cause_and_hides_no_other(name, content, cause):
    good, bad = finished("true"), finished("echo kept")
    path = bad.folder.path / name
    path.unlink() if content is None else path.write_bytes(content)
    jobs = {job.id: job for job in store.list_jobs()}
    assert (jobs[good.id].state, jobs[bad.id].state) == ("succeeded", "lost")
    assert cause in jobs[bad.id].problem
    assert name in jobs[bad.id].problem
    assert jobs[bad.id].log.read_text() == "kept\n"


def test_delete_takes_the_log_too_but_not_a_running_job(home):
    job = shell("sleep 100", ["launch.log_dir=logs"])
    assert job.log.parent == Path.cwd() / "logs"
    with pytest.raises(UserError, match="still running"):
        store.delete(job)
    store.delete(store.stop(job))
    assert not [*Path("logs").iterdir(), *(home / "jobs").iterdir()]


def test_delete_never_follows_a_record_to_someone_elses_file():
    job = finished("true")
    Path("thesis.txt").touch()
    rewrite_record(job, log=str(Path("thesis.txt").absolute()))
    store.delete(job)
    assert Path("thesis.txt").exists()


def test_a_job_records_the_commit_of_its_code():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    Path("train.py").write_text("")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    clean = start(sys.executable, "train.py").record
    Path("train.py").write_text("changed = True")
    changed = start(sys.executable, "train.py").record
    assert (clean.git_commit, clean.git_dirty) == (commit, False)
    assert (changed.git_commit, changed.git_dirty) == (commit, True)


def test_a_job_is_found_where_the_system_hides_environments(monkeypatch):
    job = shell("sleep 100")
    monkeypatch.setattr(psutil.Process, "environ", lambda _: {})
    assert store.find(job.id).state == "running"
    assert processes.search(job.id)


def test_results_in_the_folder_are_told_from_our_own_files():
    assert finished('mkdir "$MOETUI_JOB_FOLDER/quantized"').folder.results() == ["quantized"]


def test_what_a_kill_left_behind_is_cleared_away(home):
    left = [home / "jobs/.new-1", home / "jobs/.new-2"]
    for path in left:
        path.mkdir(parents=True)
    os.utime(left[0], (0, 0))
    finished("true")
    assert [*map(Path.exists, left)] == [False, True]
