"""`moetui logs`."""

import sys
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from engines.logs.excerpt import Excerpt
from engines.logs.file import Bookmark, open_log
from engines.logs.following import Follower
from engines.logs.searching.query import Query
from engines.logs.selecting.ranks import Ranks
from engines.logs.selecting.selection import Selection
from engines.logs.selecting.severity import Severity
from engines.masking import Masker
from profiles import outputs
from tui_app.cli import output

_POLL_S = 0.2


def logs(args: Namespace) -> int:
    source = outputs.of_job(outputs.find_job(args.job, may_be_late=args.follow))
    excerpt, bookmark = _excerpt(args, source.masker()), None
    if _goes_on(source, args) and not source.log.exists():
        output.complain(f"waiting for {source.log} to appear")
    elif args.tail is not None:
        bookmark = _print_tail(source.log, excerpt, args.tail, finished=not _goes_on(source, args))
    with closing(Follower(source.log, bookmark)) as follower:
        while True:
            # The state first: a job that has ended can add nothing after the read below.
            finished = not _goes_on(source, args)
            for log, start, block in follower.news(finished=finished):
                sys.stdout.write(excerpt.of(log, start, block))
            sys.stdout.flush()
            if finished:
                return output.FINE
            time.sleep(_POLL_S)
            source = source.refreshed()


def _goes_on(source: outputs.Output, args: Namespace) -> bool:
    return bool(args.follow) and (source.job is None or source.job.is_live)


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
