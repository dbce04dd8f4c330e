from pathlib import Path

import psutil
import pytest

from engines.jobs import local, store
from profiles.actions import gate
from profiles.core import profile
from tests.support import eventually, moetui_json, needs_trainer
from tests.training import LAYOUTS, assert_resumes_exactly, assert_trains, train

pytestmark = needs_trainer


@pytest.mark.slow
def test_tiny_moe_learns_unshadowed_and_listens_only_on_loopback(monkeypatch):
    for package in ("engines", "profiles"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("raise SystemExit('the wrong package')")
    monkeypatch.setenv("PYTHONPATH", ".")
    job = store.find(moetui_json("run", "tiny-moe")["id"])
    eventually(lambda: "iteration" in job.log.read_text() or not store.find(job.id).is_live, 200)
    addresses = {
        connection.laddr.ip
        for process in local.workers(job.folder)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert addresses == {"127.0.0.1"}
    assert store.wait(job).state == "succeeded"
    report = moetui_json("report", job.id)
    first, last = report["iterations"][0], report["iterations"][-1]
    assert (last["iteration"], report["failure"]) == (60, None)
    assert last["loss"] < first["loss"] / 2
    assert last["load_balancing_loss"] == pytest.approx(1, abs=0.2)
    # The operands are random, so a loss near 0 would mean that the model sees its labels.
    assert 0.2 < report["validation"][-1]["loss"] < first["loss"] / 2
    assert "not honoured" not in job.log.read_text()


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.slow
def test_layouts(name):
    assert_trains(*LAYOUTS[name])


@pytest.mark.slow
def test_data_parallel_ranks_compute_what_one_rank_does():
    alone = train(1, "moe-layer-freq=[0]+[1]*3 fp16=true my-forks-flag=3")
    shared = train(2, "moe-layer-freq=[0]+[1]*3 use-distributed-optimizer=true")
    for name in ("loss", "grad_norm", "load_balancing_loss"):
        assert shared.column(name) == pytest.approx(alone.column(name), rel=2e-3)
    assert list(alone.expert_load) == [2, 3, 4]
    assert "not honoured: --fp16" in alone.log
    assert "not honoured: --my-forks-flag" in alone.log


@pytest.mark.slow
def test_a_continued_run_equals_one_that_was_never_stopped():
    assert_resumes_exactly(
        2, "expert-model-parallel-size=2 bf16=true use-distributed-optimizer=true"
    )


@pytest.mark.slow
def test_what_megatron_refuses_is_reported_as_the_cause():
    refused = profile.load("tiny-moe").overridden(
        ["megatron.num-layers=3", "megatron.pipeline-model-parallel-size=2"],
        ["megatron.expert-model-parallel-size"],
    )
    job = store.wait(gate.launch(gate.prepare(refused), force=True))
    failure = moetui_json("report", job.id, status=1)["failure"]
    assert (job.state, failure["kind"]) == ("failed", "config")
