"""The thread that called `run()`: tasks run on it, and other threads can break in."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist

from engines.dts.scheduler import devices
from engines.dts.scheduler.tasks import Task

_SIGNAL = signal.SIGURG  # ignored by default, so one that comes late does no harm
_COLLECTIVES = """all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all
all_to_all_single barrier broadcast broadcast_object_list gather gather_object monitored_barrier
reduce reduce_scatter reduce_scatter_tensor scatter scatter_object_list""".split()


class Stopped(BaseException):
    """The run has failed. Not an Exception, so that a task's own handlers let it through."""


def execute(task: Task) -> tuple[object, float]:
    """Its result and duration."""
    start = time.perf_counter()
    result = task.fn(*task.args, **task.kwargs)
    devices.finish_work()
    return result, time.perf_counter() - start


class Caller:
    def __init__(self) -> None:
        self.task: Task | None = None  # which it is executing
        self.is_syncing = False
        self._thread = threading.current_thread()
        self._is_inference = torch.is_inference_mode_enabled()
        self._has_grad = torch.is_grad_enabled()
        self._devices = devices.current()
        self._stops_syncs = False

    @contextmanager
    def attended(self) -> Iterator[None]:
        """Meanwhile it can be interrupted, and a shared task cannot start a collective."""
        with ExitStack() as undo:
            if self._thread is threading.main_thread():
                previous = signal.signal(_SIGNAL, self._on_signal)
                undo.callback(signal.signal, _SIGNAL, previous or signal.SIG_DFL)
            for name in _COLLECTIVES:
                undo.callback(setattr, dist, name, collective := getattr(dist, name))
                setattr(dist, name, self._guarded(collective))
            yield

    def imitated(self) -> AbstractContextManager[object]:
        """Gives another thread the modes and the accelerator of this one."""
        modes = ExitStack()
        modes.enter_context(torch.inference_mode(self._is_inference))
        modes.enter_context(torch.set_grad_enabled(self._has_grad))
        devices.adopt(self._devices)
        return modes

    def interrupt(self, *, syncs_too: bool) -> None:
        """Takes effect once its current call into compiled code returns."""
        self._stops_syncs = syncs_too
        if self._thread is threading.main_thread() and self._thread.ident:
            signal.pthread_kill(self._thread.ident, _SIGNAL)

    def _on_signal(self, *_: object) -> None:
        if self.task or (self.is_syncing and self._stops_syncs):
            self.task, self.is_syncing = None, False
            raise Stopped

    def _guarded(self, collective: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(collective)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self.task and self.task.parallel and threading.current_thread() is self._thread:
                groups = [a for a in (*args, *kwargs.values()) if isinstance(a, dist.ProcessGroup)]
                if dist.get_world_size(*groups[:1]) > 1:
                    raise RuntimeError(
                        f"only one rank runs this task, so its {collective.__name__}() would"
                        " never return: move it to a sync_fn, or pass parallel=False"
                    )
            return collective(*args, **kwargs)

        return guarded
