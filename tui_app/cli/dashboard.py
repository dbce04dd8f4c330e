"""`moetui [FILE]`."""

import gc
import sys
from argparse import Namespace

from engines.errors import UserError
from profiles import sources, store
from tui_app.cli import output


def dashboard(args: Namespace) -> int:
    try:
        path = store.find(args.profile) if args.profile is not None else None
    except UserError as error:
        raise UserError(f"{error}. `moetui --help` lists the commands.") from None
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError("the dashboard needs a terminal; `moetui --help` lists the commands")

    gc.disable()  # until the dashboard has started; collections would take a tenth of that time
    from tui_app.app import Dashboard

    app = Dashboard(path) if path is None or sources.is_profile(path) else Dashboard(to_import=path)
    app.run()
    return app.return_code or output.FINE
