"""Whole sweeps and servers, with the stand-in for vLLM."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from engines.jobs import store
from engines.vllm import metrics
from engines.vllm.metrics import History
from profiles.core import profile
from profiles.kinds.vllm import monitoring
from tests.profiles.kinds.vllm.support import (
    STAND_IN,
    calls,
    free_port,
    launch,
    run,
    value_of,
    write_profile,
)
from tests.support import eventually, moetui, moetui_json

AS_SCRIPT = f"sweep.script={STAND_IN}", f"launch.python={sys.executable}"


def states(job):
    return [(each.model, each.batch, each.state) for each in monitoring.whole(job).results]


def test_a_sweep_goes_past_a_failed_point_and_keeps_every_point():
    job = moetui_json("run", write_profile("greedy", batches=(1, 16, 8)), "--wait", status=1)
    report = moetui_json("report", job["id"], status=1)
    assert [point["batch"] for point in report["throughput"]] == [1, 8]
    assert report["throughput"][0] == {
        "model": "greedy",
        "tp": 1,
        "batch": 1,
        "prompt": 128,
        "completion": 32,
        "requests_per_s": 2.93,
        "total_tokens_per_s": 468.63,
        "output_tokens_per_s": 93.73,
    }
    assert report["failure"]["kind"] == "gpu_oom"
    lines = Path(job["log"]).read_bytes().split(b"\n")
    assert lines[report["failure"]["line"] - 1].startswith(b"torch.OutOfMemoryError")
    stored = json.loads(Path("results/greedy/greedy_tp1.txt").read_text())
    assert [point["status"] for point in stored] == ["succeeded", "failed", "succeeded"]
    assert stored[1]["cause"] == report["failed_points"][0]["cause"]
    assert stored[1]["cause"].endswith('Tried to allocate "2.00" GiB')
    assert moetui_json("report", "results", status=1)["throughput"] == report["throughput"]

    Path("mended").touch()
    again = moetui_json("resume", job["id"], "--wait")
    assert [value_of("--num-prompts", words) for words in calls()] == ["1", "16", "8", "16"]
    assert len(moetui_json("report", again["id"])["throughput"]) == 3
    assert len(moetui_json("report", "results")["throughput"]) == 3


@pytest.mark.parametrize(
    ("version", "has_random"), [("0.9.2", False), ("0.14.0", True), ("0.32.1+rocm7", True)]
)
def test_each_version_gets_the_flags_that_it_heeds(version, has_random):
    job = run(write_profile("m", batches=[2]), f"env.STAND_IN_VERSION={version}")
    assert job.state == "succeeded"
    assert ("--random-input-len" in calls()[0]) == has_random


def test_a_version_with_only_the_script_says_so_and_runs_with_it():
    path = write_profile("m", batches=[2])
    job = run(path, "env.STAND_IN_VERSION=0.7.2")
    assert "set sweep.script" in monitoring.whole(job).failure.text
    assert states(run(path, *AS_SCRIPT)) == [("m", 2, "succeeded")]
    assert "--dataset-name" not in calls()[0]


def test_a_point_that_ran_other_lengths_is_no_result():
    (result,) = monitoring.whole(run(write_profile("deaf", batches=[2]))).results
    assert (result.state, result.requests_per_s) == ("failed", None)
    assert "2112 tokens, but 2 x (128 + 32) is 320" in result.cause


@pytest.mark.parametrize(
    ("model", "lengths", "measured", "missing"),
    [("crossing", "crossed", 8, 0), ("pairing", "paired", 4, 0), ("pairing", "crossed", 4, 4)],
)
def test_a_vendors_script_gets_lists_and_its_lines_are_matched(model, lengths, measured, missing):
    sizes = "model.1.prompts=128,512", "model.1.completions=32,64", f"sweep.lengths={lengths}"
    job = run(write_profile(model), *AS_SCRIPT, "sweep.takes_lists=true", *sizes)
    (words,) = calls()
    assert "--num-prompts 1 8 --input-len 128 512 --output-len 32 64" in " ".join(words)
    results = monitoring.whole(job).results
    assert [each.state for each in results] == ["succeeded"] * measured + ["missing"] * missing
    for each in results[:measured]:
        assert each.output_tokens_per_s / each.requests_per_s == pytest.approx(
            each.completion, 0.01
        )


def test_a_stopped_sweep_shows_what_is_left_and_resumes():
    path = write_profile("slow", batches=(1, 8, 16))
    job = launch(path)
    eventually(Path("waiting").exists)
    assert [state for *_, state in states(job)] == ["succeeded", "running", "waiting"]
    job = store.stop(job)
    assert [state for *_, state in states(job)] == ["succeeded", "stopped", "waiting"]
    assert monitoring.whole(job).failure is None
    Path("go-on").touch()
    assert [state for *_, state in states(run(path))] == ["succeeded"] * 3
    assert [value_of("--num-prompts", words) for words in calls()] == ["1", "8", "8", "16"]


def test_a_new_sweep_leaves_earlier_results_and_is_compared_with_them():
    path = write_profile("m", batches=[2])
    run(path)
    before = {file: file.read_bytes() for file in Path("results/m").iterdir()}
    second = run(path, "env.STAND_IN_SPEED=1.5")
    assert {file: file.read_bytes() for file in before} == before
    assert Path("results/run-2/m/m_tp1.txt").exists()
    assert "+50.0%" in moetui("compare", "results", second.id).stdout


def test_an_exported_sweep_needs_nothing_of_ours_and_text_stays_text():
    name, flag = 'é "$(touch pwned)" `x` *', "a b'$HOME"
    sets = [f"model.1.name={name}", "vllm.enforce-eager=true", f"vllm.tokenizer={flag}"]
    script = profile.load(str(write_profile("m", batches=[2]))).overridden(sets, []).script()
    subprocess.run(["bash", "-c", script], env={"PATH": "/usr/bin:/bin"}, check=True)
    assert value_of("--tokenizer", calls()[0]) == flag
    assert "--enforce-eager" in calls()[0]
    assert json.loads(Path("results", name, f"{name}_tp1.txt").read_text())[0]["model"] == name
    assert not Path("pwned").exists()


def test_a_secret_in_a_cause_is_masked():
    job = run(write_profile("greedy", batches=[16]), "env.HF_TOKEN=allocate")
    assert "allocate" not in moetui("report", job.id, "--json", status=1).stdout
    assert "allocate" not in monitoring.whole(job).results[0].cause


def serve(*sets):
    port = free_port()
    job = launch(write_profile("a", "b"), "mode=serve", f"serve.port={port}", *sets)
    return monitoring.VllmMonitor(job, History()), port


def test_a_server_starts_on_loopback_and_its_metrics_are_plotted():
    Path("loading").touch()
    monitor, port = serve("serve.model=b")
    assert not monitor.poll().server.is_ready
    Path("loading").unlink()
    snapshot = eventually(
        lambda: "TTFT" in [c.name for c in monitor.poll().charts] and monitor.poll()
    )
    assert snapshot.server == monitoring.Server(f"http://127.0.0.1:{port}", True, "12-25 13:52:29")
    assert calls()[0][:2] == ["serve", "models/b"]
    assert value_of("--host", calls()[0]) == "127.0.0.1"
    again = moetui("run", "sweep.toml", "--set=mode=serve", f"--set=serve.port={port}", status=1)
    assert f"port {port} is in use" in again.stderr


def test_without_metrics_the_log_is_plotted():
    Path("no-metrics").touch()
    monitor, _ = serve()
    snapshot = eventually(lambda: monitor.poll().charts and monitor.poll())
    assert snapshot.server.problem == "it answers 404"
    assert snapshot.charts[0].curves["waiting"].points[:3] == [(0, 16), (10, 16), (20, 8)]


def test_another_hosts_loopback_is_not_looked_for_here(monkeypatch):
    monitor, _ = serve()
    job = eventually(lambda: monitor.poll().server.is_ready and monitor.poll().job)
    elsewhere = replace(job, record=job.record.model_copy(update={"host": "node07"}))
    monkeypatch.setattr("engines.jobs.lookup.refreshed", lambda _: elsewhere)
    monkeypatch.setattr(metrics, "fetch", lambda *_: pytest.fail("it asked this machine"))
    snapshot = monitoring.VllmMonitor(elsewhere, History()).poll()
    assert snapshot.server.problem == "it listens only on the loopback of node07"
