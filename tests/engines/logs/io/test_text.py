import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.logs.io import text


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (b" 10%\r 50%\r100%", "100%"),
        (b"windows\r", "windows"),
        (b"100%\r\x1b[K\r", "100%"),
        (b"\x1b[31mred\x1b[0m", "red"),
        (b"a\x1b]0;title\x07b\x1b]52;c;ZXZpbA==\x1b\\c", "abc"),
        (b"\x1b[2J\x1b[?1049h\x1bca\x07\x08\x00", "a"),
        ("\u009b2J\u202egnp".encode(), "2Jgnp"),
        (b"\xef\xbb\xbfbad \xff", "bad \ufffd"),
    ],
)
def test_plain_line(raw, shown):
    assert text.plain_line(raw) == shown


@given(st.text(st.sampled_from(list("\x1b\x1b[]0;1mJP\\\x07\x00\x9b\rx")), max_size=30))
def test_only_colour_codes_survive(raw):
    assert text.plain(raw).isprintable()
    assert re.sub(r"\x1b\[[0-9;]*m", "", text.coloured(raw)).isprintable()


@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\t", b"\x1b[1m", b"\xff", b"\0", b"\xc3\xa9"]))
)
def test_a_block_is_made_plain_as_its_lines_are(pieces):
    block = b"".join(pieces)
    assert text.plain_lines(block).split("\n") == [*map(text.plain_line, block.split(b"\n"))]
