"""`moetui logs`."""

import itertools
import sys
import time
from argparse import Namespace
from collections.abc import Iterator

from engines.logs import text
from engines.logs.file import LogFile, lines_holding, open_log
from profiles import outputs
from tui_app.cli import output

_POLL_S = 0.2


def logs(args: Namespace) -> int:
    source = outputs.find(args.job)
    mask = source.masker()
    needle = None if args.find is None else args.find.encode(errors="surrogateescape")
    with open_log(source.log) as log:
        offset = 0 if args.tail is None else _start_of_last(log, args.tail, needle)
        inode = log.inode
    while True:
        # The state first: a job that has ended can add nothing after the read below.
        source = source.refreshed()
        finished = not args.follow or (source.job is not None and not source.job.is_live)
        with open_log(source.log) as log:
            if not log.continues(inode, offset):
                inode, offset = log.inode, 0
            for start, block in log.blocks(offset, finished=finished):
                sys.stdout.write(mask("".join(f"{line}\n" for line in _lines(block, needle))))
                offset = start + len(block)
        sys.stdout.flush()
        if finished:
            return output.FINE
        time.sleep(_POLL_S)


def _lines(block: bytes, needle: bytes | None) -> Iterator[str]:
    if not needle:
        return map(text.plain_line, block.removesuffix(b"\n").split(b"\n"))
    block = _without_escapes(block)
    # Of a line that a progress bar redrew, the last drawing that holds the text.
    return (
        text.plain_line(next((p for p in reversed(line.split(b"\r")) if needle in p), line))
        for _, line in lines_holding(block, needle)
    )


def _without_escapes(raw: bytes) -> bytes:
    """So that a colour code neither splits a match nor makes one."""
    return text.strip_escapes(text.decode(raw)).encode() if b"\x1b" in raw else raw


def _start_of_last(log: LogFile, count: int, needle: bytes | None) -> int:
    wanted = (
        line
        for line in log.lines_before(log.size)
        if not needle or needle in _without_escapes(line.content)
    )
    start = log.size
    for line in itertools.islice(wanted, min(count, sys.maxsize)):
        start = line.start
    return start
