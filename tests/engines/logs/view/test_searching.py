import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.logs.view.searching import scan
from engines.logs.view.searching.query import Matcher, Query
from engines.logs.view.selecting.selection import Selection
from engines.masking import Masker


def found(content, query, start=0, **options):
    Path("some.log").write_bytes(content)
    search = scan.Search(Path("some.log"), query, Masker(), Selection(), start, **options)
    return scan.find(search)


@pytest.mark.parametrize(
    ("line", "query", "matches"),
    [
        (b"a Needle", Query("needle"), True),
        (b"a Needle", Query("NEEDLE"), False),
        (b"a Needle", Query("needle", is_exact=True), False),
        ("É".encode(), Query("é"), True),
        (b"abc", Query("a.c"), False),
        (b"ABC", Query(r"^a\Sc$", is_regex=True), True),
        (b"a\xffc\r", Query("^a.c$", is_regex=True), True),
        (b"a\nc", Query(r"a\sc", is_regex=True), False),
        (b"\x1b[31mred\x1b[0m a", Query("red a"), True),
        (b"\x1b[31mred", Query("31m"), False),
        (b"A_TOKEN=hunter22", Query("TOKEN"), True),
        (b"A_TOKEN=hunter22", Query("TOKEN=h"), False),
        (b"A_TOKEN=hunter22", Query(r"h.*\d", is_regex=True), False),
        (b"a" * 9999, Query("(a+)+b", is_regex=True), False),
    ],
)
def test_what_matches(line, query, matches):
    above = b"\x1b[1m-\xff\n"
    expected = scan.Found(len(above), went_round=False) if matches else None
    assert found(above + line + b"\n", query) == expected


@pytest.mark.parametrize(
    ("expression", "reason"),
    [("(a", "missing ): (a"), (r"(a)\1", "invalid escape"), (".{999}" * 3, "too complex")],
)
def test_a_bad_expression_is_refused(expression, reason):
    with pytest.raises(UserError, match=re.escape(reason)):
        Matcher(Query(expression, is_regex=True))


def test_a_slow_expression_is_given_up(monkeypatch):
    monkeypatch.setattr(scan, "_SLOWEST_STRIDE_S", -1)
    with pytest.raises(UserError, match="too slow"):
        found(b"text\n", Query("a+b", is_regex=True))


@given(
    st.lists(st.text("abA", max_size=40), min_size=1, max_size=12),
    st.text("ab", min_size=1, max_size=4),
    st.booleans(),
    st.data(),
)
def test_the_nearest_line_is_found_wherever_strides_end(monkeypatch, lines, text, backwards, data):
    monkeypatch.setattr(scan, "_STRIDE", 16)
    monkeypatch.setattr(scan, "_OVERLAP", 4)
    starts = [sum(len(line) + 1 for line in lines[:number]) for number in range(len(lines))]
    at = data.draw(st.sampled_from(range(len(lines))))
    order = [*range(at, len(lines)), *range(at)][:: -1 if backwards else 1]
    expected = next((starts[n] for n in order if text in lines[n].lower()), None)
    content = "".join(f"{line}\n" for line in lines).encode()
    result = found(content, Query(text), starts[at], backwards=backwards)
    assert (result and result.offset) == expected


def test_the_next_match_is_past_the_whole_of_an_endless_line():
    endless = b"x" * (9 << 20) + b"needle\n"
    assert found(endless + b"needle", Query("needle"), skips_start=True).offset == len(endless)
