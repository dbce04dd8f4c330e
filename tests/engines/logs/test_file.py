import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.logs import file, search
from engines.logs.file import open_log

LINES = st.lists(st.sampled_from([b"", b"a", b"\r", b"\xff", b"x" * 5000]), max_size=8)


def written(content):
    Path("some.log").write_bytes(content)
    return open_log(Path("some.log"))


@given(LINES, st.booleans())
def test_forwards_backwards_and_in_blocks_agree(lines, ends_its_line):
    content = b"\n".join(lines) + b"\n" * ends_its_line
    with written(content) as log:
        forwards = list(log.lines_from(0))
        assert list(log.lines_before(log.size))[::-1] == forwards
        assert b"".join(block for _, block in log.blocks(0, finished=True)) == content
    expected = content.removesuffix(b"\n").split(b"\n") if content else []
    assert [line.content for line in forwards] == expected


def test_an_unended_line_waits_until_the_log_is_finished():
    with written(b"one\ntw") as log:
        assert list(log.blocks(0, finished=False)) == [(0, b"one\n")]
        assert list(log.blocks(4, finished=True)) == [(4, b"tw")]


def test_an_endless_line_comes_in_pieces():
    with written(b"x" * (2 * file.MAX_LINE + 5)) as log:
        assert [len(b) for _, b in log.blocks(0, finished=False)] == [file.MAX_LINE] * 2
        assert len(next(log.lines_before(log.size)).content) == file.MAX_LINE


def test_a_pipe_is_refused_rather_than_waited_on():
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="not a regular file"), open_log(Path("pipe")):
        pass


@pytest.mark.parametrize("backwards", [False, True])
def test_search_finds_a_match_across_two_reads(backwards):
    head = b"a" * ((1 << 20) - 5) + b"\n"
    with written(head + b"a Needle\n" + b"b" * 99) as log:
        start = log.size if backwards else 0
        assert search.find(log, b"needle", start, backwards, lambda: False) == len(head)
        assert search.find(log, b"NEEDLE", start, backwards, lambda: False) is None
        assert search.find(log, b"needle", start, backwards, lambda: True) is None
