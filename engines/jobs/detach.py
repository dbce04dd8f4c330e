"""Runs a command that nothing ties to the caller: `python detach.py COMMAND...`."""

import ctypes
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    if os.fork():
        return
    os.setsid()  # nohup is not enough: torchrun handles SIGHUP by ending its workers
    if sys.platform == "linux":
        # The command adopts its orphans, so even a daemon stays in the tree that `stop` ends.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in signal.Signals:
        if signal.getsignal(number) == signal.SIG_IGN:  # or the job would inherit that
            signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
