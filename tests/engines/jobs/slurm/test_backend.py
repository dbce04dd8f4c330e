import time

import pytest

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.jobs.job import inspect
from engines.jobs.slurm import client, queries, reasons


def test_a_job_waits_with_its_reason_runs_and_ends(slurm):
    job = slurm.later(slurm.submit())
    slurm.calls.clear()
    assert (job.state, job.reason, job.slurm_id) == ("queued", "Priority", "101")
    slurm.begin(job)
    assert (inspect(job.folder).state, inspect(job.folder).nodes) == ("running", "n[1-2]")
    assert slurm.count("squeue") == 0  # the job's own file told that
    slurm.end(job, 3, "FAILED")
    job = slurm.later(job)
    assert (job.state, job.exit_code) == ("failed", 3)


def test_one_query_serves_all_jobs_for_30_seconds(slurm):
    jobs = [slurm.submit() for _ in range(5)]
    slurm.later(jobs[0])
    slurm.calls.clear()
    for _ in range(10):
        slurm.later(seconds=7)
        assert [job.state for job in store.list_jobs()] == ["queued"] * 5
    assert [call[0] for call in slurm.calls] == ["squeue"] * 2


def test_an_ended_job_is_never_asked_about_again(slurm):
    job = slurm.submit()
    slurm.begin(job)
    slurm.end(job, 143, "TIMEOUT")
    assert slurm.later(job).is_settled
    slurm.jobs.clear()
    slurm.calls.clear()
    job = slurm.later(job)
    assert (job.state, job.reason, slurm.calls) == ("failed", "time limit", [])


@pytest.mark.parametrize(
    ("code", "verdict", "state", "reason"),
    [
        (0, "COMPLETED", "succeeded", None),
        (0, "TIMEOUT", "failed", "time limit"),
        (None, "NODE_FAIL", "failed", "node failure"),
        (137, "OUT_OF_MEMORY", "failed", "out of memory"),
        (143, "PREEMPTED", "failed", "preempted"),
        (143, "CANCELLED", "stopped", None),
    ],
)
def test_slurms_verdicts(slurm, code, verdict, state, reason):
    job = slurm.submit()
    slurm.begin(job)
    slurm.end(job, code, verdict)
    job = slurm.later(job)
    assert (job.state, job.reason, job.exit_code) == (state, reason, code)


@pytest.mark.parametrize(
    ("code", "accounts", "state", "reason"),
    [
        (0, None, "succeeded", None),
        (2, None, "failed", None),
        (None, None, "lost", None),
        (None, "101|NODE_FAIL|0:0|n[1-2]|1700000000\n", "failed", "node failure"),
        (143, "101|CANCELLED by 1000|0:15|n[1-2]|1700000000\n", "stopped", None),
    ],
)
def test_a_job_that_has_left_the_queue(slurm, code, accounts, state, reason):
    job = slurm.submit()
    slurm.begin(job)
    slurm.end(job, code, "COMPLETED")
    slurm.jobs, slurm.accounts = {}, accounts
    slurm.later(job)
    job = slurm.later(job)
    assert (job.state, job.reason, job.is_settled) == (state, reason, state != "lost")


def test_a_requeued_job_waits_again_and_is_judged_by_its_last_attempt(slurm):
    job = slurm.submit()
    slurm.begin(job)
    slurm.end(job, 143, "PENDING")
    slurm.set(job, RestartCnt=1, Reason="BeginTime")
    assert (slurm.later(job).state, inspect(job.folder).reason) == ("queued", "requeued, BeginTime")
    slurm.begin(job, attempt=1)
    assert inspect(job.folder).state == "running"
    slurm.end(job, 0, "COMPLETED", attempt=1)
    assert (slurm.later(job).state, inspect(job.folder).exit_code) == ("succeeded", 0)


def test_a_silent_controller_loses_no_job_and_is_asked_ever_less(slurm):
    job = slurm.submit()
    slurm.begin(job)
    slurm.refusal = "Unable to contact slurm controller"
    slurm.calls.clear()
    for _ in range(20):
        job = slurm.later(job, seconds=31)
        assert (job.state, slurm.refusal in job.problem) == ("running", True)
    assert slurm.count("squeue") == 5
    with pytest.raises(UserError, match="Unable to contact"):
        store.stop(job)
    assert not inspect(job.folder).stop_requested
    slurm.end(job, 0, "COMPLETED")
    assert store.wait(job).state == "succeeded"


def test_a_reused_number_is_another_job(slurm):
    job = slurm.submit()
    slurm.begin(job)
    slurm.later(seconds=86400)
    slurm.jobs = {"101": slurm.jobs[slurm.add(State="RUNNING", Command="/x.sh")] | {"JobID": "101"}}
    assert slurm.later(job).state == "lost"
    store.stop(job)
    assert slurm.count("scancel") == 0


def test_a_job_on_another_cluster(slurm):
    slurm.cluster = ";far"
    job = slurm.submit("launch.slurm.clusters=far")
    assert (slurm.later(job).state, job.slurm_id) == ("queued", "101;far")
    assert store.stop(job).state == "stopped"
    assert ("scancel", "--clusters=far", "101") in slurm.calls


def test_a_refused_job_leaves_nothing(slurm):
    slurm.refusal = "sbatch: error: invalid partition specified: nope"
    with pytest.raises(UserError, match="invalid partition"):
        slurm.submit()
    assert store.list_jobs() == []


def test_a_queued_job_cannot_be_deleted(slurm):
    with pytest.raises(UserError, match="stop it first"):
        store.delete(slurm.submit())


def test_other_jobs_are_listed_with_their_logs(slurm):
    slurm.submit()
    number = slurm.add(State="RUNNING", Name="a|b\nc", StdOut="logs/%x-%5j.out")
    slurm.later()
    (other,) = lookup.other_slurm_jobs()
    assert (other.id, other.log.name, other.state) == (number, "a|b\nc-00102.out", "running")
    assert lookup.by_slurm_id(number) == other


@pytest.mark.parametrize("path", ["/a/50%j.log", "/a/back\\slash %j", "/a/%%"])
def test_any_path_can_be_a_log(path):
    assert queries.log_name(queries.as_pattern(path), {"j": "7"}) == path


def test_partitions_of_several_kinds_of_node_are_joined(slurm):
    slurm.sinfo = (
        "gpu*|up|3/1/0/4|2-00:00:00|gpu:h100:8(S:0-1)\ngpu*|up|0/2/0/2|2-00:00:00|gpu:a100:8\n"
        "old|down|0/0/9/9|infinite|(null)\ncpu|up|0/9/0/9|infinite|(null)\n"
    )
    assert client.partitions() == [
        client.Partition("gpu", True, 3, 6, "2-00:00:00", "gpu:h100:8"),
        client.Partition("cpu", False, 9, 9, "infinite", ""),
    ]


def test_reasons_are_explained_and_unknown_ones_kept():
    assert "will not start" in reasons.explain("QOSMaxWallDurationPerJobLimit")
    assert "a usage limit" in reasons.explain("AssocGrpGRES")
    assert "never start" in reasons.explain("DependencyNeverSatisfied")
    assert reasons.explain("Licenses") == "Licenses"


def test_empty_answers_lose_no_job_for_good(slurm):
    job = slurm.submit()
    slurm.begin(job)
    slurm.is_blank = True
    assert slurm.later(job).state == "running"
    assert slurm.later(job).state == "lost"
    slurm.is_blank = False
    assert slurm.later(job).state == "running"


def test_a_job_that_seems_lost_is_still_cancelled(slurm):
    job, slurm.is_blank = slurm.submit(), True
    slurm.later(job)
    assert store.stop(slurm.later(job)).state == "stopped"
    assert slurm.jobs["101"]["State"] == "CANCELLED"


def test_a_job_of_another_cluster_that_shares_the_home(slurm, monkeypatch):
    monkeypatch.setattr(client, "cluster_name", lambda: "alps")
    slurm.begin(job := slurm.submit())
    monkeypatch.setattr(client, "cluster_name", lambda: "jura")
    slurm.jobs.clear()
    assert {slurm.later(job).state for _ in range(3)} == {"running"}
    with pytest.raises(UserError, match="on cluster alps"):
        store.stop(job)


@pytest.mark.parametrize("answer", ["Submitted batch job {}\n", "Thank you\n", None])
def test_whatever_sbatch_answers_a_queued_job_is_kept(slurm, answer):
    slurm.answer = answer
    job = slurm.later(slurm.submit())
    assert (job.state, job.slurm_id) == ("queued", "101")


def test_a_file_server_whose_clock_is_off_gets_no_more_queries(slurm, monkeypatch):
    job, now = slurm.later(slurm.submit()), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 45)
    slurm.calls.clear()
    for _ in range(20):
        inspect(job.folder)
    assert slurm.count("squeue") == 1


@pytest.mark.parametrize(("said", "code"), [("1:0", 1), ("0:9", 137), ("256", 1), ("15", 143)])
def test_exit_codes_of_old_and_new_slurm(slurm, said, code):
    number = slurm.add(State="FAILED", exit_code=said)
    assert queries.queue("")[number].exit_code == code


def test_newer_states_and_patterns(slurm):
    slurm.add(State="EXPEDITING", StdOut="%N-%r.out", NodeList="a[08-11],b", RestartCnt=2)
    (job,) = lookup.other_slurm_jobs()
    assert (job.state, job.log.name) == ("queued", "a08-2.out")
    assert queries.hosts("a[08-10,7]x,b") == ["a08x", "a09x", "a10x", "a7x", "b"]


def test_a_job_that_recorded_its_own_id_is_looked_up_in_the_accounts(slurm):
    slurm.answer = None
    job = slurm.submit()
    (job.folder.path / "slurm_id").write_text("101")
    slurm.jobs, slurm.accounts = {}, "101|NODE_FAIL|0:0|n[1-2]|1700000000\n"
    slurm.later(job)
    assert slurm.later(job).reason == "node failure"
