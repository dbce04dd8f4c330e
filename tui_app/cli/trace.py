"""`moetui trace`."""

import sys
from argparse import Namespace

from engines.prefetch import chrome
from profiles import outputs
from profiles.kinds.prefetch import watching
from tui_app.cli import output


def trace(args: Namespace) -> int:
    sys.stdout.writelines(chrome.text(watching.traces_of(outputs.find(args.job))))
    return output.FINE
