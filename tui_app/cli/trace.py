"""`moetui trace`."""

import sys
from argparse import Namespace

from engines.prefetch import chrome
from profiles.core import outputs
from profiles.kinds.prefetch import monitoring
from tui_app.cli import output


def trace(args: Namespace) -> int:
    sys.stdout.writelines(chrome.text(monitoring.traces_of(outputs.find(args.job))))
    return output.FINE
