"""Real jobs with their real guard, and no client."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from engines.guard import installing, journal
from engines.jobs import local, processes, store
from tests.guarding import events, launch, lay_out, steps, told
from tests.support import eventually, finished, iteration_line, moetui, moetui_json, shell

slow = pytest.mark.slow
RESTARTS = ["guard.on_failure=restart", "guard.on_stall=restart", "guard.on_nan=restart"]
COMMAND = ["--", sys.executable, "steps.py", "--num-layers", "2", "--save", "saved"]


def test_a_short_job_starts_no_guard_and_leaves_no_process():
    job = shell("sleep 100")
    eventually(
        lambda: [process.name() for process in local.workers(job.folder)] == ["bash", "sleep"], 10
    )
    assert not moetui_json("jobs")[0]["unguarded"]
    store.stop(job)
    job = finished("true")
    eventually(lambda: not processes.search(job.id))
    assert [path.name for path in job.folder.guard.iterdir()] == ["guard.sh"]


def test_a_restart_passes_over_a_checkpoint_that_was_cut_short():
    job = store.wait(launch("cut@9", *RESTARTS))
    assert (job.state, events()) == ("succeeded", ["failed", "restarted", "succeeded"])
    assert steps(job) == [*range(1, 9), *range(5, 13)]
    assert told()[0]["job"]["id"] == job.id
    spans = moetui_json("goodput", job.id)["timeline"]
    seconds = {
        cause: sum(s["seconds"] for s in spans if s["cause"] == cause)
        for cause in ("useful", "repeated")
    }
    assert seconds == pytest.approx({"useful": 12 * 0.005, "repeated": 4 * 0.005})
    assert sum(span["seconds"] for span in spans) == pytest.approx(job.elapsed_s)
    assert moetui("jobs", "--alerts").stdout == "No job needs you.\n"


def test_a_restarted_job_shows_no_failure_while_it_starts_up():
    job = shell("echo 'ValueError: of the first attempt'; sleep 100")
    eventually(job.log.read_text)
    assert moetui_json("report", job.id, status=1)["failure"]["line"] == 1
    journal.append(job.folder, journal.Event("restarted", "restarted", **journal.end_of(job.log)))
    assert moetui_json("report", job.id)["failure"] is None


def test_a_stall_is_ended_with_its_culprit_and_evidence():
    job = store.wait(launch("hang@7", "guard.on_stall=stop", "guard.stall_s=1"))
    failure = moetui_json("report", job.id, status=1)["failure"]
    assert (job.state, failure["kind"], failure["rank"]) == ("failed", "hang", 0)
    assert "time.sleep(1000)" in failure["text"]
    assert events() == ["stalled", "failed"]
    (evidence,) = job.folder.guard.glob("stall-*.json")
    assert json.loads(evidence.read_text())["culprits"] == [0]
    assert "hang: No step after iteration 6" in moetui("jobs", "--alerts", status=1).stdout
    assert any(span["cause"] == "stalls" for span in moetui_json("goodput", job.id)["timeline"])


@slow
@pytest.mark.parametrize("what", [["steps.sh"], COMMAND], ids=["script", "command"])
def test_scripts_and_commands_are_restarted_too(what):
    job = store.wait(launch("kill@6 hang@10", *RESTARTS, "guard.stall_s=1", what=what))
    assert events() == ["failed", "restarted", "stalled", "failed", "restarted", "succeeded"]
    assert told()[2]["failure"]["rank"] == 0  # though the script sets its own PYTHONPATH
    assert steps(job) == [*range(1, 6), *range(5, 10), *range(9, 13)]


@slow
def test_after_a_nan_it_goes_back_to_before_it():
    job = store.wait(launch("nan@6", *RESTARTS))
    assert events() == ["nan", "failed", "restarted", "succeeded"]
    assert steps(job)[-8:] == [*range(5, 13)]


@slow
@pytest.mark.parametrize(
    ("faults", "attempts", "why"),
    [
        ("flag flag", 1, "would only repeat"),
        ("raise@6 raise@6 raise@6", 2, "same error came twice after step 5"),
        ("kill@6 kill@6 kill@10 kill@10 kill@11 kill@12", 5, "2 restarts in a row"),
    ],
)
def test_it_gives_up_and_says_why(faults, attempts, why):
    job = store.wait(launch(faults, *RESTARTS, "guard.max_restarts=2"))
    assert (job.state, len(Path("attempts").read_text())) == ("failed", attempts)
    assert (events()[-1], why in told()[-1]["message"]) == ("gave_up", True)
    assert why in moetui("jobs", "--alerts", status=1).stdout


@slow
@pytest.mark.parametrize("fault", ["compile@3", "evaluate@5"])
def test_a_long_pause_is_no_stall(fault):
    assert store.wait(launch(fault, *RESTARTS, "guard.stall_s=0.5")).state == "succeeded"
    assert events() == ["succeeded"]


@slow
def test_by_default_it_only_tells_and_a_stop_is_final():
    job = launch("hang@7", "guard.stall_s=0.5", "guard.on_failure=restart")
    eventually(lambda: events() == ["stalled"])
    assert moetui_json("jobs", "--alerts", status=1)[0]["alerts"][0]["kind"] == "stall"
    assert "no probe" in moetui("inspect", job.id).stdout
    assert (store.stop(job).state, events()) == ("stopped", ["stalled"])


def test_a_job_outlives_its_guard_and_shows_as_unguarded():
    job = shell("until [ -e go ]; do sleep 0.05; done", ["guard.stall_s=100"])
    heartbeat = job.folder.guard / "heartbeat"
    psutil.Process(int(eventually(lambda: heartbeat.exists() and heartbeat.read_text()))).kill()
    eventually(lambda: store.find(job.id).is_unguarded)
    assert "unguarded" in moetui("jobs").stdout
    Path("go").touch()
    assert store.wait(job).state == "succeeded"


def test_a_job_runs_where_its_guard_cannot_start(monkeypatch):
    monkeypatch.setattr(installing, "_CODE", "import no_such_module")
    job = finished("echo ran; exit 3", RESTARTS)
    assert (job.exit_code, job.log.read_text()) == (3, "ran\n")


@pytest.mark.parametrize(
    "setting", ["stall_s=0", "save_before_limit=soon", "on_nan=ignore", "stal_s=1"]
)
def test_a_bad_setting_is_named(setting):
    said = moetui("run", f"--set=guard.{setting}", "--", "true", status=2).stderr
    assert f"guard.{setting.partition('=')[0]}" in said


@slow
def test_a_slowdown_is_told_once_and_needs_a_person():
    lay_out()
    lines = (iteration_line(n, step_ms=500 if n < 30 else 900) for n in range(1, 50))
    Path("lines").write_text("".join(lines))
    job = shell("cat lines; sleep 100", ["guard.notify=./tell", "guard.stall_s=100"])
    eventually(lambda: events() == ["slow"])
    assert "1.8 times as long since iteration 30" in told()[0]["message"]
    assert [alert["kind"] for alert in moetui_json("report", job.id)["alerts"]] == ["slowdown"]
    assert "1.8 times" in moetui("jobs", "--alerts", status=1).stdout
