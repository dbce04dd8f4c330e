"""Load tests, with the stand-in. tests/rigs/test_vllm.py has one with the real vLLM."""

import socket
from pathlib import Path

import psutil
import pytest

from engines.jobs import store
from profiles.actions import importing
from profiles.core.profile import Profile, load
from tests.profiles.kinds.vllm import support
from tests.support import eventually, moetui_json

SCRIPT = """\
vllm serve models/m -tp 2 -ep --port 8100 &
until curl -s localhost:8100/health; do sleep 5; done
for users in 1 8 64; do
  vllm bench serve --model models/m --port 8100 --dataset-name random --temperature 0 \\
    --random-input-len 2048 --random-output-len 256 \\
    --max-concurrency $users --num-prompts $((users * 5))
done
kill %1
"""


def start(model, *sets):
    path = support.write_profile(model, batches=(16, 1, 4), more='mode = "load"')
    if model == "gpt-oss-20b":
        support.published(model)
    return support.launch(path, f"serve.port={support.free_port()}", *sets)


def has_a_server():
    return psutil.pid_exists(int(Path("server.pid").read_text()))


def test_load_rises_the_best_is_marked_and_the_result_calibrates():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        job = store.wait(start("gpt-oss-20b", "load.tpot_ms=20", f"serve.port={port}"))
    assert (job.state, has_a_server()) == ("succeeded", False)
    _, *clients = support.calls()
    assert [support.value_of("--num-prompts", words) for words in clients] == ["10", "40", "160"]
    assert len({support.value_of("--seed", words) for words in clients}) == 3
    assert int(support.value_of("--port", clients[0])) > port

    report = moetui_json("report", job.id)
    assert "throughput" not in report
    figures = [(row["concurrency"], row["p90_tpot_ms"]) for row in report["load"]]
    assert figures == [(1, 9), (4, 13.5), (16, 31.5)]
    assert report["load_summary"][0]["concurrency"] == 4
    before = report["load_estimate"][2]

    fitted = moetui_json("calibrate", job.id, "--name", "ours")
    assert fitted["error_after"] < min(0.25, fitted["error_before"] / 2)
    (after,) = moetui_json("estimate", "sweep.toml", "--calibration", "ours")
    assert abs(after["tpot_ms"] - 21) < abs(before["tpot_ms"] - 21) / 2


@pytest.mark.parametrize(
    ("model", "said"),
    [("broken", "ended before it was ready"), ("dropping", "only 39 of 40 requests succeeded")],
)
def test_a_failure_fails_the_job_and_leaves_no_server(model, said):
    job = store.wait(start(model))
    assert (job.state, has_a_server()) == ("failed", False)
    assert said in job.log.read_text()


def test_a_server_that_is_never_ready_is_given_up():
    Path("loading").touch()
    job = store.wait(start("m", "load.startup_s=1"))
    assert (job.state, "not ready within" in job.log.read_text()) == ("failed", True)
    assert not Path("server.pid").exists() or not has_a_server()


def test_a_stop_ends_the_server_and_a_resume_keeps_the_points():
    first = start("slow", "serve.port=" + (port := str(support.free_port())))
    eventually(Path("waiting").exists)
    assert (store.wait(store.stop(first)).state, has_a_server()) == ("stopped", False)
    Path("go-on").touch()
    second = store.wait(support.launch("sweep.toml", f"serve.port={port}"))
    assert [row["p50_tpot_ms"] for row in moetui_json("report", second.id)["load"]] == [6, 9, 21]
    assert sum("--max-concurrency" in words for words in support.calls()) == 4


def imported(text):
    Path("bench.sh").write_text(text)
    (launch,) = importing.read(Path("bench.sh")).launches
    return Profile("bench", launch.values, {})


def test_a_script_that_serves_and_measures_is_imported_and_so_is_its_export():
    first = imported(SCRIPT)
    for spec in (first.spec(), imported(first.script()).spec()):
        (model,) = spec.models.values()
        assert (spec.mode, model.tp, spec.serve.port) == ("load", 2, 8100)
        assert (model.batches, model.prompts, model.completions) == ((1, 8, 64), (2048,), (256,))
        assert (spec.load.rounds, spec.load.flags) == (5, ["--temperature", "0"])
        assert spec.flags == {"enable-expert-parallel": ()}


def test_a_load_test_needs_only_a_model():
    spec = load(str(support.write_server("gpt-oss-20b"))).overridden(["mode=load"], []).spec()
    assert spec.models["model.1"].points(paired=False)[-1] == (64, 1024, 128)
