"""`moetui [FILE]` and `moetui watch JOB`."""

import gc
import os
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines.errors import UserError
from profiles.actions import opening
from profiles.document import sources, store
from tui_app.cli import output


def dashboard(args: Namespace) -> int:
    try:
        path = store.find(args.profile) if args.profile is not None else None
    except UserError as error:
        raise UserError(f"{error}. `moetui --help` lists the commands.") from None
    if path is None or sources.is_profile(path) or opening.is_a_training_script(path):
        return _open(path)
    from engines.prefetch import trace_file
    from profiles.actions import importing

    if trace_file.is_one(path):
        from profiles.core import outputs
        from profiles.kinds.prefetch.monitoring import as_trace

        return _open(watched=as_trace(outputs.find_job(str(path))))
    return _open(to_import=path, kind_of_import=importing.likely_kind(path))


def watch(args: Namespace) -> int:
    from profiles.core import outputs

    if args.job == "-":
        return _open(watched=outputs.find_job(str(_standard_input())))
    job = outputs.find_job(args.job, may_be_late=True)
    is_a_log = job.log.suffix in (".log", ".out", ".err") or outputs.of_job(job).is_events
    if job.is_only_a_log and not is_a_log:
        from profiles.kinds.prefetch.monitoring import as_trace
        from profiles.kinds.vllm import monitoring

        job = monitoring.as_stored(as_trace(job))
    return _open(watched=job)


def _standard_input() -> Path:
    """Keys then come from the terminal itself."""
    from profiles.core import log_sources

    copy, _ = log_sources.standard_input(in_background=True)
    with suppress(OSError):  # there is none, which `_open` says
        os.dup2(os.open("/dev/tty", os.O_RDWR), sys.stdin.fileno())
    return copy


def _open(profile: Path | None = None, **options: Any) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError("the dashboard needs a terminal; `moetui --help` lists the commands")

    # If whatever started it ignores hang-ups, it would stay on the login node with no terminal.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    gc.disable()  # until the dashboard has started; collections would take a tenth of that time
    from tui_app.app import Dashboard

    app = Dashboard(profile, **options)
    app.run()
    return app.return_code or output.FINE
