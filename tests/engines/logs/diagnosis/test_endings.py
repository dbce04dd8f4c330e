import re
from pathlib import Path

import pytest

from engines.logs.diagnosis import events, signatures
from tests.support import DATA, iteration_line, read_log, read_text

STEPS = "".join(map(iteration_line, range(1, 5)))
CASES = {
    name: (expected.split(), body.replace("STEPS\n", STEPS))
    for name, expected, body in re.findall(
        r"^== (.*) \| (.*)\n((?:.+\n)+)", (DATA / "logs/endings.txt").read_text(), re.MULTILINE
    )
}
NAN = iteration_line(5, None) + iteration_line(6, None)
TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n"


def without_marks(body):
    return re.sub(r"(?m)^>>", "", body)


def failure_in(text):
    return read_text(text).failures.failure


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_endings(name, ending):
    expected, body = CASES[name]
    failure = failure_in(without_marks(body).replace("\n", ending))
    if expected[0] == "-":
        assert failure is None
        return
    found = (failure.kind, failure.rank, failure.host)
    assert ["-" if part is None else str(part) for part in found] == expected
    assert body.split("\n")[failure.line - 1] == f">>{failure.text}"


@pytest.mark.parametrize(
    "name", [n for n in CASES if not re.search(r"(?m)^>* ?\d+: ", CASES[n][1])]
)
@pytest.mark.parametrize("prefix", [" 0: ", "[default0]:", "0: [default0]:"])
def test_a_launchers_prefixes_change_nothing(name, prefix):
    expected, body = CASES[name]
    plain = failure_in(without_marks(body))
    failure = failure_in(re.sub(r"(?m)^(?!srun|slurmstepd|$)", prefix, without_marks(body)))
    assert (failure.kind if failure else "-") == expected[0]
    assert (failure and (failure.rank, failure.line)) == (plain and (plain.rank, plain.line))


@pytest.mark.parametrize("name", CASES)
def test_a_long_healthy_run_before_an_ending_changes_nothing(name):
    expected, body = CASES[name]
    before, _, after = body.partition(">>")
    failure = failure_in(before.replace(STEPS, STEPS * 200) + after)
    assert (failure.kind if failure else "-") == expected[0]
    assert ((failure and failure.host) or "-") == expected[2]


def test_the_keywords_are_few_enough_for_the_fast_search():
    assert len(signatures.KEYWORDS) <= 54  # with those of placement and milestones, 64
    assert len(signatures.MORE_KEYWORDS) <= 58


@pytest.mark.parametrize("after", ["", TIME_LIMIT, iteration_line(7, float("nan"))])
def test_a_run_that_ends_on_nan(after):
    failure = failure_in(STEPS + NAN + after)
    assert (failure.kind, failure.line, failure.text + "\n") == ("nan", 5, iteration_line(5, None))


def test_a_traceback_in_pythons_colours():
    failure = failure_in(
        "Traceback (most recent call last):\n"
        '  File \x1b[35m"training/arguments.py"\x1b[0m, line \x1b[35m9\x1b[0m, in validate\n'
        "\x1b[1;35mAssertionError\x1b[0m: \x1b[35mno\x1b[0m\n"
    )
    assert (failure.kind, failure.text) == ("config", "AssertionError: no")


def test_slurms_verdict_in_colour():
    coloured = TIME_LIMIT.replace("error", "\x1b[31merror\x1b[0m")
    assert failure_in(STEPS + coloured).kind == "time_limit"


def test_nan_that_passes_is_no_failure():
    assert failure_in(STEPS + NAN + iteration_line(7)) is None


def test_a_step_that_the_loss_scaler_skips_is_no_failure():
    skipped = iteration_line(1, None).replace("nan iterations:   1", "nan iterations:   0")
    assert failure_in(skipped) is None


@pytest.mark.parametrize(
    ("name", "suspect"),
    [("job_411764.log", "reef-043"), ("job_410233.log", None), ("job_412871.log", None)],
)
def test_only_a_host_that_may_be_at_fault_is_suspected(name, suspect):
    assert read_log(DATA / "logs/cluster" / name).failures.failure.suspect_host == suspect


@pytest.mark.parametrize(
    "piece",
    [b"Error", b"CUDA ", b"]a.", b"\xff\xfe\x00", b"a:1:", b"iteration 1/2 |", b"| ", b"Aa", b"\r"],
)
def test_a_hostile_line_does_not_hide_the_error_after_it(piece):
    opening = b'Traceback (most recent call last):\n  File "x.py", line 1\n'
    Path("some.log").write_bytes(opening + piece * 200_000 + b" error:\nMemoryError\n")
    assert read_log("some.log").failures.failure.line in (3, 4)


def test_a_storm_of_errors_is_held_in_bounded_memory():
    finder = read_text("".join(f"[rank{n}]: KeyError: {n:x}\n" for n in range(20_000))).failures
    assert (finder.failure.rank, finder.failure.line) == (0, 1)
    assert len(finder.recent) < 100


def test_what_thousands_of_ranks_repeat_is_classified_a_few_times(monkeypatch):
    classified, classify = [], events.classify
    monkeypatch.setattr(events, "classify", lambda *a: classified.append(a[0][0]) or classify(*a))
    letters = str.maketrans("0123456789", "ghijklmnop")
    notes = (str(n).translate(letters) for n in range(5000))
    text = "".join(
        f"[rank{n}]: RuntimeError: Connection closed by peer\nframe: c10::Error ({each})\n"
        for n, each in enumerate(notes)
    )
    assert failure_in(text + "[rank7]: MemoryError\n").rank == 7
    assert sum("closed by peer" in line for line in classified) == 64
