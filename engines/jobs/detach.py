"""`python detach.py OLD NEW COMMAND...` renames a folder, and runs a command that nothing ties to
the caller. If it cannot, its exit status is the error's number."""

import ctypes
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    old, new, *command = sys.argv[1:]
    try:
        os.rename(old, new)  # noqa: PTH104  # importing pathlib would double its time
        if os.fork():
            return
    except OSError as error:
        sys.exit(error.errno)
    os.setsid()  # nohup is not enough: torchrun handles SIGHUP by ending its workers
    if sys.platform == "linux":
        # The command adopts its orphans, so even a daemon stays in the tree that `stop` ends.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in signal.Signals:
        if signal.getsignal(number) == signal.SIG_IGN:  # or the job would inherit that
            signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
