from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.logs.io.file import open_log
from engines.logs.view.selecting import pages
from engines.logs.view.selecting.ranks import Ranks
from engines.logs.view.selecting.selection import Selection
from engines.logs.view.selecting.severity import Severity

ERROR, WARNING = Severity.ERROR, Severity.WARNING
FOLD = Selection(fold=True)


def selected(selection, *lines):
    Path("some.log").write_text("".join(f"{line}\n" for line in lines))
    with open_log(Path("some.log")) as log:
        walk = pages.SelectedLines(log, pages.Pages(selection))
        forwards = list(walk.lines_from(0))
        assert list(walk.lines_before(log.size))[::-1] == forwards
    return [line.content.decode() for line in forwards]


def traceback(prefix, function="step", ending="ValueError: bad"):
    frame = [f'  File "train.py", line 9, in {function}', "    run()"]
    return [prefix + x for x in ["Traceback (most recent call last):", *frame, *frame, ending]]


def interleaved(*tracebacks):
    return [line for lines in zip(*tracebacks, strict=True) for line in lines]


@pytest.mark.parametrize(
    ("listed", "shown"),
    [("13", "ae"), ("1", "b"), ("2-5", "cde"), ("1, none", "bf"), ("0-9999", "abcde")],
)
def test_the_most_exact_prefix_gives_the_rank(listed, shown):
    lines = [
        "1: [default5]:[rank13]: a",
        " 1: b",
        "1: [default5]:c",
        "\x1b[32m[rank2]:\x1b[0m d",
        "[rank3]: cut[rank13]: e",
        "14:02:11 f",
    ]
    assert "".join(x[-1] for x in selected(Selection(Ranks.parse(listed)), *lines)) == shown


@pytest.mark.parametrize("listed", ["", ",", "a", "3-1", "-1", "1-", "9" * 30])
def test_a_bad_list_of_ranks_is_refused(listed):
    with pytest.raises(UserError, match="no rank or range"):
        Ranks.parse(listed)


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("0:   error_injection_type ............ transient_error", None),
        ("  log_level ............ ERROR", None),
        ("export NCCL_ASYNC_ERROR_HANDLING=1", None),
        ("n1:7:7 [0] NCCL INFO NET/Plugin : error: cannot open", None),
        ("number of nan iterations: 0 | errors: 0", None),
        ("WARNING 09-08 retrying after TimeoutError: slow", WARNING),
        ("a.py:9: UserWarning: no Apex", WARNING),
        ("n1:7:7 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion", WARNING),
        ("1: [W908 14:01:21.021 Utils.hpp:136] deprecated", WARNING),
        ("[rank5]:[E908 14:02:43.238 ProcessGroupNCCL.cpp:1896] terminated", ERROR),
        ("\x1b[31mERROR\x1b[0m:megatron:nan", ERROR),
        ("srun: error: n1: task 1: Killed", ERROR),
        ("torch.OutOfMemoryError: CUDA out of memory", ERROR),
    ],
)
def test_severity(line, severity):
    passed = [least for least in Severity if selected(Selection(severity=least), line)]
    assert max(passed, default=None) == severity


@given(st.integers(30, 400))
def test_a_traceback_goes_with_its_error_wherever_pages_end(monkeypatch, page):
    monkeypatch.setattr(pages, "PAGE", page)
    failing = traceback("[rank1]: ", ending="KeyboardInterrupt")
    lines = interleaved(failing, ["[rank0]:     indented"] * 6)
    assert selected(Selection(severity=ERROR), *lines, "[rank1]:   after") == failing


@pytest.mark.parametrize(
    "line",
    [
        "[rank{0}]:[E908 14:02:4{0}.2389{0} Group.cpp:18] [Rank {0}] timed out",
        "{0}: W0908 14:02:42.23000{0} 881{0} api.py:900] closing",
        "[default{0}]:[2025-09-0{0} 14:02:1{0},12{0}] saved (pid: 88{0}) host=n{0}",
        "{0}: node-{0}:70{0}:71{0} [{0}] NCCL INFO Connected",
    ],
)
def test_copies_fold_whatever_their_time_host_and_pid(line):
    (folded,) = selected(FOLD, *(line.format(rank) for rank in (1, 2, 3, 5)))
    assert folded.startswith("[4x ranks 1-3,5] ")
    assert folded.endswith(line.format(1)[-7:])


def test_interleaved_tracebacks_fold_whole_and_a_different_one_stays_whole():
    odd = traceback("[rank0]: ", "load", "OSError: gone")
    alike = [traceback(f"[rank{rank}]: ") for rank in (1, 2, 3)]
    expected = interleaved(odd, traceback("[3x ranks 1-3] "))
    assert selected(FOLD, *interleaved(odd, *alike)) == expected


def test_what_differs_or_comes_a_step_later_is_not_folded():
    lines = [
        *("[rank0]: loss 1.5", "[rank1]: loss 1.6", "[rank0]: loss 1.5", "====", "===="),
        *("  host      : n1", "  host      : n2"),
        *("saved", " iteration 2/ 9", "saved"),
    ]
    assert selected(FOLD, *lines) == lines


def test_lines_without_a_rank_are_counted():
    assert selected(FOLD, "no Apex", "other", "no Apex") == ["[2x] no Apex", "other"]


@given(
    st.lists(st.tuples(st.sampled_from(["", "0: ", "[rank1]: "]), st.sampled_from(["aa", "bb"])))
)
def test_folding_loses_no_line(lines):
    folded = selected(FOLD, *map("".join, lines))
    assert sum(int(x[1:].split("x")[0]) if "x" in x else 1 for x in folded) == len(lines)


@pytest.mark.parametrize("tag", ["[1,{}]<stderr>:", "[prterun-n1-88@1,{}]<stdout>: "])
def test_mpiruns_tag_gives_the_rank(tag):
    three, four = (traceback(tag.format(rank)) for rank in (3, 4))
    lines = interleaved(three, four)
    assert selected(Selection(Ranks.parse("3"), ERROR), *lines) == three
    assert selected(FOLD, *lines) == traceback("[2x ranks 3-4] ")


def test_of_prefixes_in_a_row_the_last_counts():
    lines = traceback("[rank11]: ")
    lines[1:4] = [f"[rank3]:{line}" for line in lines[1:4]]
    assert selected(Selection(Ranks.parse("11"), ERROR), *lines) == lines
    assert selected(Selection(Ranks.parse("3")), *lines) == []
