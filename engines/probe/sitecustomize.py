"""Python runs this at start-up, as its folder is on PYTHONPATH. It may fail; the job must not."""

# ruff: noqa: PTH100, PTH120  # pathlib would slow every start
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_ours() -> None:
    # A job has only those that it asked for.
    for name in ("moetui_rank", "moetui_loopback", "moetui_experts"):
        try:
            __import__(name).start()
        except Exception:
            continue


def _run_the_hidden_one() -> None:
    """The environment's own sitecustomize, which comes later on the path."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start_ours()
    _run_the_hidden_one()
