import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import DATA, finished, iteration_line, read_log, read_text

CLUSTER = DATA / "logs/cluster"
EXPECTED = json.loads((CLUSTER / "expected.json").read_text())
STEPS = "".join(map(iteration_line, range(1, 5)))
TRACEBACK = 'Traceback (most recent call last):\n  File "x.py", line 1, in f\n'
TORCHRUN_FAILED = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
TIMEOUT = "[rank2]:[E1 x.cpp:1] [Rank 2] Watchdog caught collective operation timeout: Work\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n"


def failure_in(text):
    return read_text(text).failures.failure


@pytest.mark.parametrize("name", EXPECTED)
def test_cluster_logs(name):
    failure, expected = read_log(CLUSTER / name).failures.failure, EXPECTED[name]
    assert (failure.kind, failure.rank) == (expected["kind"], expected["rank"])
    assert expected["error_contains"] in failure.text


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("[rank0]: OSError: [Errno 28] No space left on device", "disk"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.idx'", "missing_file"),
        ("/usr/bin/python3: can't open file 'x.py': [Errno 2] No such file", "missing_file"),
        ("/env/bin/python: Error while finding module specification for 'torch.x'", "missing_file"),
        ("pretrain_gpt.py: error: unrecognized arguments: --odd", "config"),
        ("[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered", "gpu_fault"),
        ("MemoryError", "host_oom"),
        (" 40%|██ |\r 50%|███ |\rKeyError: 'x'", "exception"),
        ("\x1b[31m[rank1]: ZeroDivisionError\x1b[0m: division by zero", "exception"),
        ("[rank1]: ValueError: bad level INFO.... really", "exception"),
    ],
)
def test_kinds(line, kind):
    failure = failure_in(f"{STEPS}{line}\n{TORCHRUN_FAILED}")
    assert (failure.kind, failure.line) == (kind, 5)


@pytest.mark.parametrize(
    "text",
    [
        "  error_injection_type ............................ transient_error\n",
        "wandb: Network error (ConnectionError), entering retry loop.\n",
        "WARNING:root:retrying after ConnectionError: reset\n",
        "    except ValueError:\n    raise RuntimeError(\n",
        f"Exception ignored in: <function Loader.__del__>\n{TRACEBACK}OSError: closed\n",
        f"{TRACEBACK}ImportError: optional thing\n{STEPS}",
        f"{TRACEBACK}ImportError: in start-up\n{iteration_line(1)}",
        f"Exception ignored in: <x>\n[Rank 1] busy\n{TRACEBACK}OSError: closed\n" * 100,
    ],
    ids=range(8),
)
def test_harmless_lines(text):
    assert failure_in(text) is None


@pytest.mark.parametrize("said", ["StopIteration", "_queue.Empty", "zipfile.BadZipFile: not a zip"])
def test_any_exception_is_known_by_its_traceback_among_other_ranks_lines(said):
    lines = [f"[rank1]: {line}\n[rank0]: Busy\n" for line in [*TRACEBACK.splitlines(), said]]
    failure = failure_in("".join(lines) + TORCHRUN_FAILED)
    assert (failure.kind, failure.rank, failure.line) == ("exception", 1, 5)


def test_an_error_that_training_survived_does_not_hide_the_real_one():
    assert failure_in(f"OSError: early\n{STEPS}KeyError: late\n").text == "KeyError: late"


@pytest.mark.parametrize("late", [iteration_line(9), STEPS])
def test_steps_that_are_logged_late_do_not_hide_it_either(late):
    assert failure_in(f"KeyError: real\n{late}{TORCHRUN_FAILED}").text == "KeyError: real"


def test_a_timeout_yields_to_an_exception_but_not_to_the_time_limit():
    assert failure_in(f"{TIMEOUT}[rank5]: KeyError: x\n").rank == 5
    assert failure_in(TIMEOUT + TIME_LIMIT).kind == "collective_timeout"


def test_line_numbers_run_on_across_blocks():
    assert failure_in("filler line\n" * 300_000 + "KeyError: x\n").line == 300_001


@pytest.mark.parametrize(
    ("script", "sets", "kind"),
    [
        ("kill -KILL $$", [], "killed"),
        ("true", ["launch.setup=module-that-is-missing load"], "missing_file"),
        ("true", ["launch.setup=false"], "config"),
        ("true", ['launch.setup=echo "unended'], "config"),
    ],
)
def test_what_the_jobs_own_shell_says(script, sets, kind):
    assert read_log(finished(script, sets).log).failures.failure.kind == kind


def test_an_error_long_ago_does_not_explain_a_lost_peer():
    steps = "".join(map(iteration_line, range(200)))
    failure = failure_in(f"ImportError: optional\n{steps}RuntimeError: Connection closed by peer\n")
    assert (failure.kind, failure.line) == ("network", 202)


@pytest.mark.parametrize("errors", [("KeyError: x", "MemoryError"), ("MemoryError", "KeyError: x")])
def test_of_chained_exceptions_the_telling_one_counts(errors):
    between = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
    assert failure_in(between.join(TRACEBACK + error for error in errors)).kind == "host_oom"


@pytest.mark.parametrize("rest", ["", "  ", ":  when instantiating MoELayer"])
def test_a_bare_assertion_is_explained_by_its_source(rest):
    failure = failure_in(
        f"{TRACEBACK}    assert experts % ep == 0\n    ^^^^\nAssertionError{rest}\n"
    )
    assert failure.advice == "This failed: assert experts % ep == 0"


@given(st.lists(st.sampled_from([iteration_line(1), "KeyError: x\n", TIMEOUT, TORCHRUN_FAILED])))
def test_reading_line_by_line_gives_what_reading_at_once_does(lines):
    live = read_text("")
    for line in lines:
        with live.path.open("a") as log:
            log.write(line)
        live.advance(finished=False)
    assert live.failures.failure == read_log(live.path).failures.failure


def test_what_vllm_says_when_it_is_stopped_is_no_cause():
    said = "(EngineCore pid=18) ERROR 12-26 08:17:28 [core.py:1808] RuntimeError: cancelled\n"
    assert read_text(said).failures.failure.follows_a_stop


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("torchrun: error: argument --rdzv-endpoint: expected one argument", "Correct the setting"),
        ("FileNotFoundError: No such file or directory: '/data/SECC/Killed'", "the path"),
        ("RuntimeError: out of resource: shared memory, Required: 98304", "num_stages"),
        ("KeyError: 'SegmentationHead'", "Read the traceback"),
        ("OSError: [Errno 108] Cannot send after transport endpoint shutdown", "the file system"),
        ("[rank9]: RuntimeError: CUDA error: uncorrectable ECC error", "the host of rank 9, and"),
        ("slurmstepd: error: pyxis: failed to import docker image", "Check the image's name"),
        ("slurmstepd: error: pyxis: couldn't start container", "The container did not start"),
        ("srun: error: n1: task 0: Exited with exit code 3", "no line says why"),
    ],
)
def test_advice_fits_the_kind_of_failure(line, advice):
    assert advice in failure_in(f"{line}\n").advice


def test_no_break_spaces_do_not_change_the_kind():
    line = "[rank1]: RuntimeError: CUDA error: out of memory\n"
    assert failure_in(line.replace(" ", "\u00a0")).kind == "gpu_oom"
