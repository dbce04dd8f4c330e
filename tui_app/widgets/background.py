"""Calls that may hang on a file system or on Slurm, made where nothing has to wait for them."""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")
_NAME = "moetui-background"
_AT_EXIT_S = 0.2


def in_background(
    work: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> asyncio.Future[_Result]:
    """Unlike `asyncio.to_thread`, it has no pool for hung calls to fill, and quitting abandons it.

    So it is not for work that has to finish, such as a launch.
    """
    future: Future[_Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name=_NAME, daemon=True).start()
    return asyncio.wrap_future(future)


@atexit.register
def _let_quick_calls_end() -> None:
    """One may be writing a cache, and would leave its temporary file behind."""
    deadline = time.monotonic() + _AT_EXIT_S
    for thread in threading.enumerate():
        if thread.name == _NAME and thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
