"""Against real vLLM on the CPU, where its speeds mean nothing, and a sweep on real Slurm."""

import http.client
import json
from pathlib import Path

import pytest

from engines.jobs import processes, store
from engines.vllm.metrics import History
from profiles.kinds.vllm.monitoring import VllmMonitor
from tests.profiles.kinds.vllm import support
from tests.support import eventually, moetui, moetui_json

pytestmark = pytest.mark.rig
RIG = Path(__file__).parents[2] / ".rigs/vllm"
MODEL = RIG / "tiny-mixtral"
PATIENCE_S = 400


@pytest.fixture
def profile(monkeypatch):
    """From a list, as a user would start. Its second model cannot be split three ways."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # halves each start
    lines = [f"tiny;{MODEL};1;2,8;32;8;auto;256;0.9", f"odd;{MODEL};3;2;32;8;auto;256;0.9"]
    Path("models.cfg").write_text("\n".join(lines))
    moetui("import", "models.cfg", "-o", ".")
    with Path("models.toml").open("a") as file:
        file.write(f'[vllm]\nload_format = "dummy"\n[launch]\nsetup = "source {RIG}/env.sh"\n')
    return "models.toml"


def test_a_sweep_is_stopped_resumed_and_goes_past_a_failing_model(profile):
    assert "not divisible by tp 3" in moetui("run", profile, status=1).stderr
    first = store.find(moetui_json("run", profile, "--force")["id"])
    eventually(lambda: "[step 2/3] started" in first.log.read_text(), PATIENCE_S)
    moetui("stop", first.id)
    assert processes.search(first.id) == []
    (before,) = moetui_json("report", first.id)["throughput"]

    second = moetui_json("resume", first.id, "--force", "--wait", status=1)
    report = moetui_json("report", second["id"], status=1)
    kept, new = report["throughput"]
    assert kept == before
    assert Path("results/tiny/tiny_tp1.log").read_text().count("Throughput: ") == 2
    assert (new["model"], new["batch"], new["prompt"], new["completion"]) == ("tiny", 8, 32, 8)
    assert new["total_tokens_per_s"] / new["output_tokens_per_s"] == pytest.approx(5, rel=0.01)
    assert report["failure"]["kind"] == "config"
    assert (
        "(4) must be divisible by tensor parallel size (3)" in report["failed_points"][0]["cause"]
    )
    stored = json.loads(Path("results/tiny/tiny_tp1.txt").read_text())
    assert [point["total_num_tokens"] for point in stored] == [80, 320]


def test_a_server_answers_is_measured_and_leaves_no_worker(profile):
    port = support.free_port()
    job = support.launch(profile, "mode=serve", f"serve.port={port}")
    monitor = VllmMonitor(job, History())

    def look_until(condition):
        def poll():
            snapshot = monitor.poll()
            assert snapshot.job.is_live, job.log.read_text()
            return condition(snapshot) and snapshot

        return eventually(poll, PATIENCE_S)

    ready = look_until(lambda snapshot: snapshot.server.is_ready and snapshot.charts)
    assert ready.server.address == f"http://127.0.0.1:{port}"
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    request = {"model": "tiny", "prompt": "hello", "max_tokens": 4, "ignore_eos": True}
    headers = {"Content-Type": "application/json"}
    connection.request("POST", "/v1/completions", json.dumps(request), headers)
    assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 4
    connection.close()
    measured = look_until(lambda snapshot: len(snapshot.charts) == 4)
    assert {chart.name for chart in measured.charts} == {"Requests", "Tokens", "KV", "TTFT"}

    workers = processes.search(job.id)
    assert any("VLLM::" in worker.name() for worker in workers)
    assert moetui_json("stop", job.id)["state"] == "stopped"
    assert not any(map(processes.is_alive, workers))
    assert moetui_json("report", job.id)["failure"] is None


def test_a_load_test_measures_a_server_and_stops_it(profile):
    sets = ["mode=load", "model.1.batches=1,4", "load.rounds=2", "load.tpot_ms=600000"]
    job = support.launch(profile, *sets, f"serve.port={support.free_port()}")
    assert store.wait(job).state == "succeeded", job.log.read_text()
    eventually(lambda: not processes.search(job.id))  # the shell that wrote the status ends last

    report = moetui_json("report", job.id)
    assert report["failure"] is None
    sizes = [[row[n] for n in ("concurrency", "requests", "completion")] for row in report["load"]]
    assert sizes == [[1, 2, 8], [4, 8, 8]]
    assert all(0 < row["p50_tpot_ms"] <= row["p99_tpot_ms"] for row in report["load"])
    assert report["load_summary"][0]["concurrency"] == 4
    # The rig's cache has 1 GiB.
    cache = f"vllm.kv_cache_memory_bytes={2**30}"
    (estimate,) = moetui_json("estimate", profile, "--set", "mode=serve", "--set", cache)
    assert estimate["kv_tokens"] == pytest.approx(report["kv_cache"][0]["kv_tokens"], rel=0.01)
    fitted = moetui_json("calibrate", job.id, "--name", "rig")
    assert fitted["error_after"] < fitted["error_before"]


@pytest.mark.usefixtures("cluster")
def test_a_sweep_on_slurm_gets_its_gpus_and_resumes_after_a_cancel():
    path = support.write_profile("slow")
    sets = ["launch.backend=slurm", "model.1.tp=2", "launch.setup=echo got $CUDA_VISIBLE_DEVICES"]
    first = support.launch(path, *sets)
    eventually(Path("waiting").exists)
    assert store.wait(store.stop(first)).state == "stopped"
    assert "got 0,1\n" in first.log.read_text()
    Path("go-on").touch()
    assert support.run(path, *sets).state == "succeeded"
    assert [support.value_of("--num-prompts", words) for words in support.calls()] == [
        "1",
        "8",
        "8",
    ]
