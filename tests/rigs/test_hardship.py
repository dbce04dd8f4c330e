"""Kills, full disks, read-only homes and crowds. Nothing may be lost or half-written."""

import json
import os
import random
import subprocess
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from engines.jobs import store
from tests.support import MOETUI, eventually, finished, moetui, moetui_json, save_profile
from tests.tui_app.driving import ESCAPE, Terminal, dashboard

pytestmark = pytest.mark.rig
KILLS, AT_ONCE = 200, 3
PROFILE = '# kept\nkind = "command"\ncommand = ["echo", "ran"]\n\n[env]\nCOUNT = "0"  # too\n'


def kill_at_work(number):
    """The kill is timed from the first trace of a write. Returns the home."""
    chance, own = random.Random(number), Path(f"home-{number}").absolute()
    (own / "profiles").mkdir(parents=True)
    (own / "jobs").mkdir()
    (path := own / "profiles/mine.toml").write_text(PROFILE)
    is_saving = number % 2
    written = own / ("profiles" if is_saving else "jobs")
    untouched = written.stat().st_mtime_ns
    with Terminal("env", f"MOETUI_HOME={own}", MOETUI, "mine") as terminal:
        terminal.sees("unset")
        saves = "".join(f"\r{count}\rs" for count in range(1, 20))
        terminal.type(f"/COUNT\r{saves}" if is_saving else "r\r")
        deadline = time.monotonic() + 60
        while written.stat().st_mtime_ns == untouched:
            assert time.monotonic() < deadline, terminal.output[-2000:]
            terminal.read()
            time.sleep(0.0005)
        time.sleep(chance.random() ** 4 / 5)  # mostly within the few milliseconds that it takes
        terminal.process.kill()

    count = tomllib.loads(text := path.read_text())["env"]["COUNT"]
    assert text == PROFILE.replace('"0"', f'"{count}"')
    assert [each.name for each in path.parent.glob("*.toml")] == ["mine.toml"]
    return own


def test_the_dashboard_is_killed_during_saves_and_launches(monkeypatch):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        homes = list(pool.map(kill_at_work, range(KILLS)))
    launched = 0
    for own in homes:
        monkeypatch.setenv("MOETUI_HOME", str(own))
        for job in map(store.wait, store.list_jobs()):
            assert (job.state, job.log.read_text()) == ("succeeded", "ran\n")
            assert tomllib.loads(job.folder.snapshot.read_text())["command"] == ["echo", "ran"]
            launched += 1
    cut_short = sum(any(own.glob("*/.*")) for own in homes)
    print(f"{launched} jobs ran, and {cut_short} kills fell within a write")
    assert launched > 0
    assert cut_short > 0


def in_a_namespace(script):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    return ["unshare", "-rm", "bash", "-c", script, MOETUI]


def test_a_job_that_fills_the_disk_keeps_its_status_and_the_next_is_refused():
    script = """
    mkdir "$MOETUI_HOME" && mount -t tmpfs -o size=1m none "$MOETUI_HOME" || exit
    "$0" run --wait -- bash -c 'head -c 2M /dev/zero; exit 7' > /dev/null
    "$0" run -- true
    "$0" jobs --json
    """
    done = subprocess.run(in_a_namespace(script), capture_output=True, text=True, check=True)
    assert [(job["state"], job["exit_code"]) for job in json.loads(done.stdout)] == [("failed", 7)]
    assert "cannot create a job" in done.stderr
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("head -c 2M /dev/zero > filler", "rm filler", "No space left"),
        ("mount -o remount,ro .", "mount -o remount,rw .", "Read-only file"),
    ],
    ids=["full", "read-only"],
)
def test_a_refused_save_keeps_the_file_and_the_edit(spoil, mend, cause, home):
    save_profile("mine", PROFILE)
    finished("echo an old log")
    script = f"""
    cp -a "$MOETUI_HOME" copy && mount -t tmpfs -o size=1m none "$MOETUI_HOME" || exit
    cp -a copy/. "$MOETUI_HOME" && (cd "$MOETUI_HOME"; {spoil})
    (until [ -e go ]; do sleep 0.05; done; (cd "$MOETUI_HOME"; {mend}); touch mended) &
    exec "$0" mine
    """
    with Terminal(*in_a_namespace(script)) as terminal:
        path = Path(f"/proc/{terminal.process.pid}/root{home}/profiles/mine.toml")
        try:
            terminal.sees("unset")
            terminal.type("2")
            terminal.sees("an old log")
            for keys in ("1/COUNT\r\r7\rs", "r\r"):
                terminal.output = b""
                terminal.type(keys)
                for word in cause.split():
                    terminal.sees(word)
                terminal.sees("cannot save" if keys.endswith("s") else "cannot create")
            assert path.read_text() == PROFILE
        finally:
            Path("go").touch()
        eventually(lambda: terminal.read() and Path("mended").exists())
        terminal.type(f"{ESCAPE}s")
        eventually(lambda: terminal.read() and 'COUNT = "7"' in path.read_text())


async def test_fifty_jobs_at_once():
    def launch(number):
        script = f"echo job {number}; read < gate || exit {number % 2}"
        return moetui_json("run", "--", "bash", "-c", script)["id"]

    os.mkfifo("gate")
    with ThreadPoolExecutor(50) as pool:
        ids = list(pool.map(launch, range(50)))
    async with dashboard() as user:
        await user.press("2")
        await user.sees("▶50")
        await user.press("G")
        await user.sees("50 of 50")
        moetui("stop", ids[0])
        await user.sees("▶49")
        Path("gate").write_text("")
        await user.until(lambda: "running" not in user.screen)
    jobs = {job.id: job for job in store.list_jobs()}
    assert [jobs[each].state for each in ids[1:]] == ["failed", "succeeded"] * 24 + ["failed"]
    assert all(jobs[each].log.read_text().startswith(f"job {n}\n") for n, each in enumerate(ids))
