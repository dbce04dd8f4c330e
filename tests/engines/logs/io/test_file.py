import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.logs.io import file
from engines.logs.io.file import open_log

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


@given(LINES, st.booleans(), st.integers(1, 6000))
def test_each_line_starts_in_one_page(lines, ends_its_line, page):
    content = b"\n".join(lines) + b"\n" * ends_its_line
    with written(content) as log:
        pages = [log.lines_starting_in(at, at + page) for at in range(0, log.size, page)]
        assert b"".join(block for _, block in pages) == content
        assert all(content.startswith(block, start) for start, block in pages)
        assert b"".join(block for _, block in [*log.blocks_before(log.size)][::-1]) == content


@pytest.mark.parametrize(
    ("now", "is_same"), [(b"one\ntwo\n", True), (b"on", False), (b"uno\ndos\n", False)]
)
def test_a_bookmark_holds_only_while_the_log_grows(now, is_same):
    with written(b"one\n") as log:
        bookmark = log.bookmark(log.size)
    with written(now) as log:
        assert log.still_has(bookmark) == is_same
