"""Opens `moetui report` on a large log with what its end says, before the rest is even loaded."""

import os
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from engines import home
from engines.errors import UserError
from engines.logs.diagnosis import log_tail
from engines.logs.diagnosis.failure import Failure
from engines.masking import Masker
from tui_app import wording
from tui_app.cli import dispatch, output, plain_logs


def report(args: Namespace) -> int:
    path = home.typed_path(args.job)
    is_for_a_person = not (args.json or args.csv) and plain_logs.is_no_jobs_log(path)
    shown = show(path, Masker(os.environ.items())) if is_for_a_person else None
    status: int = dispatch.imported("tui_app.cli.report").report(args, shown)
    return status


def show(log: Path, mask: Masker) -> Failure | None:
    with suppress(UserError):  # the report proper says why a log cannot be read
        if failure := log_tail.early_failure(log):
            output.say(f"Failure: {wording.whereabouts(failure)}\n  {mask(failure.text.strip())}")
            sys.stdout.flush()
            return failure
    return None
