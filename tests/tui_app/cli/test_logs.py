import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import MOETUI, moetui

LOG = Path("some.log")


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        (r"--regex 'ready$|^e.d'", "[rank0]: ready\n[rank1]: ready\ne\ufffdd\n"),
        ("--regex rank1 --find ready", "[rank1]: ready\n"),
        ("--rank 0,none", "[rank0]: ready\ne\ufffdd\n"),
        ("--rank 0 --tail 1", "[rank0]: ready\n"),
        ("--severity error", "[rank1]: ERROR no\n"),
        ("--severity warning --find A_KEY", "[rank2]: WARNING A_KEY=••••••\n"),
        ("--fold --find ready", "[2x ranks 0-1] ready\n"),
        ("--find hunter", ""),
    ],
)
def test_filters(flags, printed):
    LOG.write_bytes(
        b"[rank0]: ready\n[rank1]: ready\n[rank1]: ERROR no\n"
        b"[rank2]: WARNING A_KEY=hunter22\ne\xffd"
    )
    assert moetui("logs", LOG, *shlex.split(flags)).stdout == printed


@pytest.mark.parametrize(("flag", "said"), [("--regex", "bad expression"), ("--rank", "no rank")])
def test_a_bad_filter_is_refused(flag, said):
    LOG.touch()
    assert said in moetui("logs", LOG, flag, "(", status=2).stderr


def test_the_tail_may_span_blocks():
    lines = [f"line {number}\n" for number in range(300_000)]
    LOG.write_text("".join(lines))
    assert moetui("logs", LOG, "--tail", "250000").stdout == "".join(lines[-250_000:])


def test_following_waits_for_the_file():
    command = [MOETUI, "logs", LOG, "--follow", "--tail", "5", "--severity", "error"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
        try:
            assert b"waiting for" in follower.stderr.readline()
            LOG.write_text("fine\nERROR one\n")
            assert follower.stdout.readline() == b"ERROR one\n"
        finally:
            follower.kill()
