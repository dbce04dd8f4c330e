"""Prefixes, torn lines, and errors that a job lived through with no step to show it."""

import pytest

from engines.logs.diagnosis import log_tail
from tests.support import iteration_line, read_text

LAUNCHED = "W0101 10:00:00.0 1 run.py:1] Setting OMP_NUM_THREADS environment variable\n"
TORCHRUN_FAILED = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n"
STEPS = "".join(map(iteration_line, range(1, 5)))


def traceback(error, script="train.py", function="<module>", prefix=""):
    lines = ["Traceback (most recent call last):", f'  File "{script}", line 1, in {function}']
    return "".join(f"{prefix}{line}\n" for line in [*lines, "    f()", error])


def failure_in(text):
    return read_text(text).failures.failure


@pytest.mark.parametrize(
    ("prefix", "rank", "host"),
    [
        ("(Worker_TP3 pid=515) ERROR 03-09 11:04:52 [executor.py:826] ", 3, None),
        ("(Worker_PP1_TP3_EP3 pid=515) ", 11, None),
        ("(Worker_DP1_TP0_EP8 pid=515) ", 8, None),
        ("\x1b[1;36m(VllmWorker rank=2 pid=515)\x1b[0;0m ", 2, None),
        ("(PolicyWorker[rank=8] pid=32, ip=192.0.2.9) ", 8, "192.0.2.9"),
        ("\x1b[36m(WorkerDict pid=32, ip=192.0.2.9)\x1b[0m [rank5]: ", 5, "192.0.2.9"),
        ("[1,13]<stderr>:", 13, None),
        ("[13] ", 13, None),
        ("gpu-07: ", None, "gpu-07"),
        ("x3005c0.hsn.example 13: ", 13, "x3005c0.hsn.example"),
        ("trainer-2  | [rank9]: ", 9, "trainer-2"),
        ("[pod/job-worker-1/pytorch] 2026-03-09T11:04:52.123456789Z ", None, "job-worker-1"),
    ],
)
def test_a_prefix_says_who_failed_and_hides_no_traceback(prefix, rank, host):
    start = "non-default args: {'tensor_parallel_size': 8}\n"
    failure = failure_in(start + traceback("_queue.Empty", prefix=prefix))
    assert (failure.line, failure.rank, failure.host) == (5, rank, host)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x3005c0.hsn.example: rank 3 died from signal 11", ("killed", 3, "x3005c0.hsn.example")),
        ("trainer-1 exited with code 137", ("killed", None, None)),
        ("trainer-1 exited with code 1", ("exception", None, None)),
        ("trainer-1 exited with code 0", None),
    ],
)
def test_a_launcher_says_how_a_process_ended(line, expected):
    failure = failure_in(f"{STEPS}{line}\n")
    assert (failure and (failure.kind, failure.rank, failure.host)) == expected


@pytest.mark.parametrize("prefix", ["", "[rank3]: "])
def test_a_traceback_that_begins_on_a_progress_bars_line(prefix):
    bar = "\rEpoch 1:  52%|#####  | 260/500 [11:57<11:22,  2.84s/it]"
    assert failure_in(bar + traceback("_queue.Empty", prefix=prefix)).line == 4


def test_slurms_notice_is_shown_without_the_bar_that_it_ran_into():
    failure = failure_in(" 24%|##  | 419/1757 [09:42<28:57,  1.30s/it]" + TIME_LIMIT)
    assert (failure.line, failure.text) == (1, TIME_LIMIT.strip())


def test_a_heading_names_the_rank():
    said = "[2026-03-09 11:31:39 DP1 TP5 EP5] Scheduler hit an exception: "
    assert failure_in(said + traceback("_queue.Empty", function="run")).rank == 5


@pytest.mark.parametrize("other", ["    ^^^^", '  File "x.py", line 2, in f', "loading shard 3"])
def test_an_exception_that_another_ranks_output_ran_into(other):
    failure = failure_in(traceback(f"{other}torch.OutOfMemoryError: CUDA out of memory."))
    assert (failure.kind, failure.line, failure.is_certain) == ("gpu_oom", 4, True)


@pytest.mark.parametrize(
    "before",
    [
        traceback("KeyError: login", script="/bin/wandb"),
        "slurm_script: line 5: python: command not found\n",
        traceback("KeyError: the run before"),
        traceback("KeyError: the run before", prefix="[rank1]: ") + TORCHRUN_FAILED + LAUNCHED,
    ],
)
def test_what_a_script_went_on_after_is_not_the_cause(before):
    assert failure_in(before + traceback("KeyError: real")).text == "KeyError: real"


def test_a_rank_that_fails_before_it_has_a_number_is_still_the_cause():
    others = traceback("RuntimeError: other", prefix="[rank1]: ")
    assert failure_in(traceback("KeyError: real") + others + TORCHRUN_FAILED).line == 4


def test_a_job_that_hangs_after_a_ranks_error_did_not_survive_it():
    assert failure_in(traceback("KeyError: x", prefix="[rank1]: ") + TIME_LIMIT).line == 4
    assert failure_in(traceback("KeyError: x") + TIME_LIMIT).kind == "time_limit"


def test_a_caught_exception_that_much_output_follows_is_no_failure():
    caught = traceback("KeyError: x", function="handle")
    assert failure_in(caught + "GET / 200\n" * 200) is None
    assert failure_in(caught + "GET / 200\n" * 200 + TORCHRUN_FAILED).line == 4


@pytest.mark.parametrize(
    "text",
    [
        traceback("KeyError: x", function="score", prefix="(RewardWorker pid=7) "),
        "ERROR:    Exception in ASGI application\n" + traceback("KeyError: x", function="run"),
        traceback("MemoryError") + "answer\n" * 200 + "100%|##| 57/57 [2:39:53<00:00]\n",
        "api.SignalException: Process 21 got signal: 1\n" + LAUNCHED,
    ],
    ids=["an actor's", "a request's", "an earlier run's", "an earlier run's stop"],
)
def test_an_error_that_was_not_the_jobs_end(text):
    assert failure_in(text) is None


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("bash: /env/bin/torchrun: /env/python: bad interpreter: No such file", "missing_file"),
        ("[INFO] [launch.py:328:sigkill_handler] Main process received SIGINT, exiting", "killed"),
        ("torch.OutOfMemoryError: Caught OutOfMemoryError in replica 0\nMemoryError", "host_oom"),
        ("RuntimeError: The actor failed to import on the worker.\nKeyError: x", "exception"),
    ],
)
def test_the_last_line_tells(text, kind):
    failure = failure_in(text + "\n")
    assert (failure.kind, failure.text) == (kind, text.splitlines()[-1])


def test_a_wrapper_that_logs_its_childs_traceback_hides_nothing():
    assert failure_in(traceback("KeyError: x", prefix="INFO child: ")).line == 4


@pytest.mark.parametrize(
    ("end", "text"),
    [("KeyError: x\n", "KeyError: x"), ("KeyError: x\n" + STEPS, None), (TORCHRUN_FAILED, None)],
)
def test_the_end_alone_tells_only_what_is_certain(end, text, monkeypatch):
    monkeypatch.setattr(log_tail, "WORTH_A_LOOK", 0)
    failure = log_tail.early_failure(read_text("filler\n" * 100_000 + STEPS + end).path)
    assert (failure and failure.text) == text
