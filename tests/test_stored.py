"""What a release has stored opens, whole, in every later one."""

import json

import pytest

from engines.jobs import store
from profiles.actions import checks
from profiles.core import profile
from profiles.core.profile import profile_of
from tests.stored import restore
from tests.support import moetui, moetui_json


@pytest.fixture
def ids(home):
    return restore(home)


@pytest.mark.parametrize("kind", ["train", "vllm", "dts", "prefetch", "simulation", "command"])
def test_a_profile_of_each_kind(ids, kind):
    stored = profile.load(kind)
    assert stored.kind.name == kind
    assert [f for f in checks.check(stored) if f.severity == "error"] == []
    assert stored.script()


def test_the_jobs_and_their_snapshots(ids):
    jobs = store.list_jobs()
    assert {job.name: job.state for job in jobs} == dict.fromkeys(ids, "succeeded")
    assert all(profile_of(job).spec() for job in jobs)
    assert (jobs[0].slurm_id, jobs[0].nodes) == ("1", "node[01-02]")
    assert len(moetui_json("report", ids["train"])["iterations"]) == 12
    assert len(moetui_json("report", ids["dts"])["dts"][0]["executors"]) == 7


def test_a_sweeps_results(ids, home):
    for source in (ids["vllm"], home / "work/results"):
        points = moetui_json("report", source)["throughput"]
        assert sorted(point["batch"] for point in points) == [1, 1, 8, 8, 32, 32]


def test_a_trace(ids, home):
    (trace,) = home.glob("jobs/*/trace-*.jsonl")
    rows = moetui_json("report", trace)["prefetch"]
    assert [row["mode"] for row in rows] == ["demand", "prefetch"]
    logged = moetui_json("report", ids["prefetch"])["prefetch"]
    assert [row["hit_rate"] for row in rows] == pytest.approx([row["hit_rate"] for row in logged])
    assert len(json.loads(moetui("trace", trace).stdout)["traceEvents"]) > 50


def test_a_calibration(ids):
    (plain,) = moetui_json("estimate", "mixtral-8x7b")
    (calibrated,) = moetui_json("estimate", "mixtral-8x7b", "--calibration", "ours")
    assert calibrated["step_s"] > 1.05 * plain["step_s"]  # its run took 12% longer
