"""`moetui logs`."""

import gc
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from engines import home
from engines.files import why_missing
from engines.logs.io.encoding import require_text
from engines.logs.io.file import Bookmark, open_log
from engines.logs.io.following import Follower
from engines.logs.io.streams import other_stream
from engines.logs.view.excerpt import Excerpt
from engines.logs.view.searching.query import Query
from engines.logs.view.selecting.ranks import Ranks
from engines.logs.view.selecting.selection import Selection
from engines.logs.view.selecting.severity import Severity
from engines.masking import Masker
from tui_app.cli import output, plain_logs

_POLL_S = 0.2


class _Source(NamedTuple):
    mask: Masker
    paths: Callable[[], tuple[Path, ...]]  # the main log first, as of the last `goes_on`
    goes_on: Callable[[], bool]  # whether more is to be waited for


def logs(args: Namespace) -> int:
    source = _source(args)
    gc.set_threshold(100_000)  # folding makes objects for each line, and none of them is garbage
    shown: list[Path] = []
    while waiting := [path for path in source.paths() if path not in shown]:
        path = waiting[0]
        if shown and (why_missing(path) or not path.stat().st_size):
            shown.append(path)
            continue
        if shown:
            output.complain(f"also in {path}:")
        shown.append(path)
        _print(args, source, path)
    return output.FINE


def _print(args: Namespace, source: _Source, path: Path) -> None:
    """To its end, or until the job's script has opened another log."""
    excerpt, bookmark = _excerpt(args, source.mask), None
    if source.goes_on() and not path.exists():
        output.complain(f"waiting for {path} to appear")
    elif args.tail is not None:
        bookmark = _print_tail(path, excerpt, args.tail, finished=not source.goes_on())
    with closing(Follower(path, bookmark)) as follower:
        while True:
            # The state first: a job that has ended can add nothing after the read below.
            finished = not source.goes_on() or path != source.paths()[0]
            for log, start, block in follower.news(finished=finished):
                sys.stdout.write(excerpt.of(log, start, block))
            sys.stdout.flush()
            if finished:
                return
            time.sleep(_POLL_S)


def _source(args: Namespace) -> _Source:
    path = home.typed_path(args.job)
    mask = Masker(os.environ.items())
    if plain_logs.is_no_jobs_log(path):
        require_text(path)
        both = tuple(filter(None, [path, other_stream(path)]))
        return _Source(mask, lambda: both, lambda: bool(args.follow))
    if args.job == "-" and args.follow:
        from profiles.core import log_sources

        copy, copier = log_sources.standard_input(in_background=True)
        return _Source(mask, lambda: (copy,), copier.is_alive)

    from profiles.core import outputs  # takes longer to load than a gigabyte takes to search

    source = outputs.of_job(outputs.find_job(args.job, may_be_late=args.follow))

    def goes_on() -> bool:
        nonlocal source
        if not args.follow:
            return False
        source = source.refreshed()
        return source.job is None or source.job.is_live

    def paths() -> tuple[Path, ...]:
        return source.log, *source.others

    return _Source(source.masker(), paths, goes_on)


def _excerpt(args: Namespace, mask: Masker) -> Excerpt:
    selection = Selection(
        None if args.rank is None else Ranks.parse(args.rank),
        Severity[args.severity.upper()] if args.severity else None,
        args.fold,
    )
    wanted = ((args.find, False), (args.regex, True))
    queries = [Query(text, is_regex, is_exact=True) for text, is_regex in wanted if text]
    return Excerpt(selection, queries, mask)


def _print_tail(path: Path, excerpt: Excerpt, count: int, *, finished: bool) -> Bookmark:
    with open_log(path) as log:
        end = log.size if finished else log.line_start(log.size)
        sys.stdout.writelines(excerpt.last(log, end, count))
        return log.bookmark(end)
