import csv
import os
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from engines.jobs import store
from tests.support import (
    AWKWARD,
    DATA,
    MOETUI,
    eventually,
    finished,
    iteration_line,
    moetui,
    moetui_json,
    save_profile,
    shell,
)
from tests.tui_app.driving import Terminal

LOGS = DATA / "logs/megatron"


def test_run_jobs_and_stop():
    job = moetui_json("run", "--", "sleep", "100")
    assert (job["kind"], job["state"], job["exit_code"]) == ("command", "running", None)
    assert [listed["id"] for listed in moetui_json("jobs")] == [job["id"]]
    assert re.search(rf"{job['id']} +sleep +running", moetui("jobs").stdout)
    assert moetui_json("stop", job["id"][-6:])["state"] == "stopped"
    assert "had already ended" in moetui("stop", job["id"]).stdout


def test_a_commands_words_are_passed_as_they_are():
    words = [*AWKWARD, "--", "--json"]
    job = moetui_json("run", "--wait", "--", "printf", "<%s>", *words)
    assert Path(job["log"]).read_text() == "".join(f"<{word}>" for word in words)


def test_waiting_on_a_failed_job_exits_1_and_says_why():
    words = ["--wait", "--", sys.executable, "-c", "raise KeyError('the cause')"]
    assert "KeyError: 'the cause'" in moetui("run", *words, status=1).stdout
    assert moetui_json("run", *words, status=1)["exit_code"] == 1


def test_errors_block_a_run_unless_forced():
    refusal = moetui("run", "--", "no-such-program", status=1)
    assert "'no-such-program' is not on PATH" in refusal.stderr
    assert moetui_json("run", "--", "no-such-program", status=1)["id"] is None
    assert store.list_jobs() == []
    forced = moetui_json("run", "--force", "--wait", "--", "no-such-program", status=1)
    assert forced["exit_code"] == 127


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run nothing", "no file or profile named 'nothing'"),
        ("run broken.toml --json", "broken.toml:2"),
        ("run tiny-moe --set megatron.lr=fast", "must be a number"),
        ("run tiny-moe --unset lanch.nodes", "no such key"),
        ("run", "either a PROFILE"),
        ("run tiny-moe -- true", "either a PROFILE"),
        ("export /", "no profile at /"),
        ("logs ../nothing", "no job or log file"),
        ("logs . --tail 1", "a folder with no logs"),
        ("logs broken.toml --tail -1", "must be 0 or more"),
        ("stop broken.toml", "is a log, and not a job"),
        ("report " + "x" * 300, "no job or log file"),
        ("report broken.toml.gz", "compressed"),
        ("report powershell.log", "is UTF-16"),
        ("tiny-moe", "needs a terminal"),
        ("run powershell.log", "powershell.log"),
    ],
    ids=range(16),
)
def test_unusable_input_exits_2_and_writes_nothing(home, command, cause):
    Path("broken.toml").write_text("format = 1\n[oops\n")
    Path("broken.toml.gz").touch()
    Path("powershell.log").write_text("KeyError: 'the cause'\n", "utf-16")
    done = moetui(*command.split(), status=2)
    assert cause in done.stderr
    assert (done.stdout, home.exists()) == ("", False)


def test_a_job_that_cannot_be_written_leaves_nothing(home):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = moetui("run", "--", "touch", "ran", status=2, preexec_fn=no_room, env=env)
    assert "File too large" in done.stderr
    assert [*(home / "jobs").iterdir(), *Path().iterdir()] == []


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ("", "red a\n100% a\nb\nlast a\n"),
        ("--tail 2", "b\nlast a\n"),
        ("--tail 0", ""),
        ("--tail 99", "red a\n100% a\nb\nlast a\n"),
        ("--find a", "red a\n100% a\nlast a\n"),
        ("--find a --tail 2", "100% a\nlast a\n"),
        ("--find 'red a'", "red a\n"),
        ("--find 31m", ""),
        ("--find .", ""),
    ],
)
def test_logs(flags, printed):
    Path("some.log").write_bytes(b"\x1b[31mred\x1b[0m a\n5% a\r100% a\r\nb\nlast a")
    assert moetui("logs", "some.log", *shlex.split(flags)).stdout == printed


def test_following_ends_with_the_job():
    job = shell("echo one; until [ -e go ]; do sleep 0.05; done; printf two")
    with subprocess.Popen([MOETUI, "logs", job.id, "--follow"], stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline() == b"one\n"
        Path("go").touch()
        assert follower.stdout.read() == b"two\n"


def test_a_closed_pipe_is_no_error():
    Path("some.log").write_text("line\n" * 500_000)
    done = subprocess.run(f"{MOETUI} logs some.log | head -1", shell=True, capture_output=True)
    assert (done.stdout, done.stderr) == (b"line\n", b"")


def test_report_as_text_json_and_csv():
    log = LOGS / "exception_one_rank.log"
    assert "exception, rank 1 on node01, line 1176" in moetui("report", log, status=1).stdout
    report = moetui_json("report", log, status=1)
    assert report["failure"].keys() >= {"kind", "rank", "host", "line", "text"}
    assert (
        report["iterations"][0].items()
        >= {"iteration": 1, "loss": 4.866187, "step_s": 0.3838}.items()
    )
    rows = list(csv.DictReader(moetui("report", LOGS / "healthy_pp2.log", "--csv").stdout.split()))
    assert (len(rows), rows[-1]["loss"]) == (20, "2.748363")


def test_a_nan_is_null_in_json():
    Path("some.log").write_text(iteration_line(1, float("nan")))
    assert moetui_json("report", "some.log", status=1)["iterations"][0]["loss"] is None


def test_a_job_that_succeeded_has_no_failure_whatever_it_printed():
    job = finished("echo 'ValueError: just text'")
    assert moetui_json("report", job.id)["failure"] is None


def test_export_keeps_secrets_in_a_file_and_masks_them_on_a_terminal():
    save_profile("p", 'kind = "command"\ncommand = ["env"]\n[env]\nHF_TOKEN = "hunter22"\n')
    assert "export HF_TOKEN=hunter22\n" in moetui("export", "p").stdout
    with Terminal(MOETUI, "export", "p") as terminal:
        terminal.sees("masked")
        assert b"hunter22" not in terminal.output
    job = moetui_json("run", "p", "--wait")
    assert "hunter22" not in moetui("logs", job["id"]).stdout


def test_doctor(home):
    assert re.search(r"ok +bash", moetui("doctor").stdout)
    home.write_text("a file in the way")
    assert "cannot write" in moetui("doctor", status=1).stdout


@pytest.mark.slow
def test_launches_in_the_same_second_are_separate_jobs():
    launchers = [
        subprocess.Popen([MOETUI, "run", "--", "true"], stdout=subprocess.DEVNULL) for _ in range(8)
    ]
    assert [launcher.wait() for launcher in launchers] == [0] * 8
    eventually(lambda: [job.state for job in store.list_jobs()] == ["succeeded"] * 8)


@pytest.mark.parametrize("command", ["jobs", "export tiny-moe", "run --wait -- true", "doctor"])
def test_commands_load_neither_textual_nor_torch(command):
    imports = moetui(*command.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "tui_app.cli" in imports
    assert not re.search(r"\| +(textual|torch|numpy|megatron)$", imports, re.MULTILINE)
