"""The dashboard on a login node."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from engines.jobs import store
from profiles.actions import gate
from profiles.core import outputs, profile
from tests.support import finished, iteration_line, moetui_json, save_profile, shell
from tests.training import stand_in
from tests.tui_app.driving import dashboard


async def test_a_pending_job_says_why_and_can_be_cancelled(slurm):
    slurm.submit()
    async with dashboard() as user:
        await user.press("2")
        await user.sees("queued (Priority)")
        await user.sees("jobs of higher priority are ahead")
        await user.press("x", "enter")
        await user.sees("■ stopped")
    assert slurm.count("scancel") == 1


async def test_each_nodes_use_is_shown_and_a_silent_node_marked(slurm):
    job = slurm.submit()
    slurm.begin(job)
    (nodes := job.folder.path / "nodes").mkdir()
    sample = "MemTotal: 536870912 kB\nMemAvailable: 268435456 kB\n"
    sample += "nvidia 0, 99, 40960, 81920\nnvidia 1, 1, 0, 81920\n"
    (nodes / "n2").write_text(sample)
    slurm.later(seconds=600)
    (nodes / "n1").write_text(sample)
    async with dashboard() as user:
        await user.press("2")
        await user.sees("n1    256/512 GiB  █▁ 50%    40.0/80 GiB")
        assert user.screen.count("silent 10m") == 1


async def test_another_slurm_job_gets_its_log_and_diagnosis(slurm):
    Path("theirs.out").write_text(
        iteration_line(7) + "torch.OutOfMemoryError: CUDA out of memory.\n"
    )
    slurm.add(State="FAILED", Name="[b]by hand", StdOut="theirs.out")
    async with dashboard() as user:
        await user.press("2")
        for text in ("[b]by hand", "7/100", "GPU OOM"):
            await user.sees(text)
        await user.press("D")
        assert "not moetui's to delete" in user.messages


async def test_partitions_are_offered(slurm):
    slurm.sinfo = "gpu*|up|3/1/0/4|2-00:00:00|gpu:8\ndebug|up|0/2/0/2|30:00|gpu:8\n"
    path = save_profile(
        "mine", 'kind = "command"\ncommand = ["true"]\n[launch]\nbackend = "slurm"\n'
    )
    async with dashboard(path) as user:
        await user.enter("/partition")
        await user.press("enter")
        await user.sees("debug  2 of 2 nodes idle, gpu:8, up to 30:00")
        await user.press("j", "enter", "s")
        assert 'partition = "debug"' in path.read_text()
        await user.press("enter")
        await user.sees("Type another")
        await user.press("G", "enter")
        await user.enter("gpu,debug")
        await user.press("s")
        assert 'partition = "gpu,debug"' in path.read_text()


async def test_heavy_work_on_the_login_node_needs_a_second_word(slurm):
    async with dashboard(Path(stand_in()).absolute()) as user:
        await user.press("r", "enter")
        await user.sees("This is a login node")
        assert store.list_jobs() == []
        await user.press("!")
        await user.sees("5/50")


async def test_a_job_of_another_login_node_is_running_there():
    job = finished("true")
    (job.folder.path / "exit.0").unlink()
    record = job.folder.path / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"host": "login2"}))
    async with dashboard() as user:
        await user.press("2")
        await user.sees("running on login2")


async def test_c_continues_a_job():
    moetui_json("run", stand_in(), "--wait")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("5/50")
        await user.press("c")
        await user.sees("from step 3")
        await user.press("enter")
        await user.sees("↳ steps")
        await user.sees("8/50")


@pytest.mark.parametrize(("keys", "excluded"), [(["enter"], True), (["j", "enter"], False)])
async def test_c_offers_to_do_without_the_host_that_failed(slurm, keys, excluded):
    job = gate.launch(
        gate.prepare(profile.load(stand_in()).overridden(["launch.backend=slurm"], []))
    )
    Path("saved").mkdir()
    Path("saved/latest_checkpointed_iteration.txt").write_text("3")
    slurm.begin(job)
    job.log.write_text("srun: error: Node failure on n2\n")
    slurm.end(job, 1, "NODE_FAIL")
    slurm.later()
    async with dashboard() as user:
        await user.press("2")
        await user.sees("on n2")
        await user.press("c", *keys)
        await user.sees("from step 3")
        assert ("--exclude=n2" in user.screen) == excluded


async def test_marked_jobs_are_compared_and_exported():
    for loss, mode in ((3, "alpha"), (4, "beta")):
        finished(f"echo '{iteration_line(1, loss)}'", [f"env.MODE={mode}"])
    async with dashboard(size=(160, 48)) as user:
        await user.press("2")
        await user.sees("1 of 2")
        await user.press("C")
        assert "mark a job" in user.messages
        await user.press("space", "j", "C")
        new, old = (job.id[-6:] for job in store.list_jobs())
        await user.sees(f">B bash {old}")
        assert re.search(
            rf"MODE +loss.*\n.*{old} .* alpha +3 .*\n.*A bash {new} .* beta +4 ", user.screen
        )
        await user.press("E", "enter")
        await user.until(lambda: "Wrote 2 rows" in user.messages)
        await user.press("E", "enter")
        await user.sees("exists already")


async def test_the_bell_rings_once_when_a_job_ends(monkeypatch):
    finished("true")
    shell("until [ -e go ]; do sleep 0.1; done; exit 4")
    async with dashboard() as user:
        rings = []
        monkeypatch.setattr(user.app, "bell", lambda: rings.append(1))
        await user.sees("1 running")
        Path("go").touch()
        await user.until(lambda: "failed (4)" in user.messages)
        assert rings == [1]


async def test_a_watched_file_may_come_late_and_then_stall():
    async with dashboard(watched=outputs.find_job("late.log", may_be_late=True)) as user:
        await user.sees("log file")
        Path("new").write_text("".join(iteration_line(n) for n in range(1, 30)))
        os.utime("new", (then := time.time() - 600, then))
        Path("new").rename("late.log")
        await user.sees("29/100")
        await user.sees("! No ")
        await user.press("k")  # the keys are the log's from the start
        await user.sees("G follows")
