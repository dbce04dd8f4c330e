from contextlib import closing
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.logs.io.following import Follower

LOG = Path("some.log")


@pytest.fixture
def news():
    with closing(Follower(LOG)) as follower:
        yield lambda finished=False: b"".join(b for *_, b in follower.news(finished=finished))


def test_a_late_log_is_awaited_until_its_job_ends(news):
    assert news() == b""
    with pytest.raises(UserError, match="No such file"):
        news(finished=True)
    LOG.write_bytes(b"one\ntw")
    assert (news(), news(), news(finished=True)) == (b"one\n", b"", b"tw")


@pytest.mark.parametrize("rewritten", [b"a\n", b"uno\n", b"longer than before\n"])
def test_a_truncated_log_is_read_from_its_start(news, rewritten):
    LOG.write_bytes(b"one\n")
    news()
    LOG.write_bytes(rewritten)
    assert news() == rewritten


def test_rotation_loses_no_line(news):
    with LOG.open("wb", buffering=0) as old:
        old.write(b"one\n")
        assert news() == b"one\n"
        LOG.rename("some.log.1")
        old.write(b"two\n")
        assert news() == b"two\n"
        old.write(b"three\n")
    LOG.write_bytes(b"four\n")
    assert (news(), news()) == (b"three\nfour\n", b"")
