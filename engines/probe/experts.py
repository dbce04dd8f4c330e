"""Inside a rank: counts the tokens that Megatron's routers send to each expert.

The sums stay on the device. They are copied out without waiting for it, and written by a thread of
their own. No collective is added, so a rank whose probe fails holds no other up.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_REPLICAS = 8  # data-parallel replicas that count; in a larger job they are a sample
_MOST_RECORDS, _RECENT = 160, 48  # in a file; older ones are thinned
_EVERY = 10  # steps, where there is no --log-interval
_AT_EXIT_S = 5


def start() -> None:
    counter = Counter(os.path.normpath(f"{__file__}/../../experts"))
    patches: dict[str, Callable[[Any], None]] = {
        "megatron.core.transformer.moe.router": counter.watch_routers,
        "megatron.core.optimizer_param_scheduler": counter.watch_steps,
        "megatron.training.optimizer_param_scheduler": counter.watch_steps,  # in older releases
    }
    sys.meta_path.insert(0, _AfterImport(patches))


class _AfterImport:
    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if (patch := self._patches.get(name)) is None:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if type(getattr(spec, "loader", None)).__name__ != "SourceFileLoader":
            return spec  # any other may be shared by many modules
        run = spec.loader.exec_module

        def run_and_patch(module: Any) -> None:
            from contextlib import suppress

            run(module)
            with suppress(Exception):  # a fork may lack the class
                patch(module)

        spec.loader.exec_module = run_and_patch
        return spec


class Counter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_on: bool | None = None  # until the first router runs, it is not known
        self._sums: dict[int, Any] = {}  # by layer
        self._copies: list[tuple[int, list[int], Any, Any]] = []  # step, layers, counts, event
        self._writer: _Writer | None = None

    def watch_routers(self, module: Any) -> None:
        import functools

        forward = module.TopKRouter.forward

        @functools.wraps(forward)
        def counting(router: Any, *arguments: Any, **options: Any) -> Any:
            output = forward(router, *arguments, **options)
            if self._is_on is not False:
                self._safely(self.count, router, output)
            return output

        module.TopKRouter.forward = counting

    def watch_steps(self, module: Any) -> None:
        import functools

        step = module.OptimizerParamScheduler.step

        @functools.wraps(step)
        def stepping(schedule: Any, increment: int, *more: Any, **options: Any) -> Any:
            result = step(schedule, increment, *more, **options)
            if self._is_on and increment:
                self._safely(self.end_step, schedule, increment)
            return result

        module.OptimizerParamScheduler.step = stepping

    def _safely(self, action: Callable[..., None], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._is_on = False
            sys.stderr.write(f"moetui: this rank no longer counts tokens for experts ({error})\n")

    def count(self, router: Any, output: Any) -> None:
        torch = sys.modules["torch"]
        # Without gradients this is validation, or a pass that recompute will repeat.
        if not (router.training and torch.is_grad_enabled()):
            return
        if self._is_on is None:
            self._is_on = _counts_here(router.config)
        if not self._is_on or getattr(router, "is_mtp_layer", False):
            return
        scores, chosen = output[:2]
        sums = self._sums.get(router.layer_number)
        if sums is None:
            if scores.is_cuda and torch.cuda.is_current_stream_capturing():
                return  # each replay of the graph would zero it
            sums = scores.new_zeros(router.config.num_moe_experts, dtype=torch.int64)
            self._sums[router.layer_number] = sums
        if chosen.dtype == torch.bool:  # the map also marks padding; a score means a real token
            sums += (scores != 0).sum(dim=0)
        else:  # the experts' numbers, in older releases. bincount would wait for the device.
            numbers = chosen.flatten().long()
            sums.index_add_(0, numbers.clamp(min=0), (numbers >= 0).long())

    def end_step(self, schedule: Any, increment: int) -> None:
        self._hand_over(0)
        step = _iteration() or schedule.num_steps // increment
        arguments = getattr(sys.modules.get("megatron.training.global_vars"), "_GLOBAL_ARGS", None)
        if step % (getattr(arguments, "log_interval", None) or _EVERY) or not self._sums:
            return
        torch, event = sys.modules["torch"], None
        together = torch.stack([*self._sums.values()])
        torch._foreach_zero_([*self._sums.values()])
        copy = together.to("cpu", non_blocking=True)
        if together.is_cuda:
            event = torch.cuda.Event()
            event.record()
        self._copies.append((step, [*self._sums], copy, event))
        if self._writer is None:
            import atexit

            self._writer = _Writer(self._folder, torch.distributed.get_rank())
            atexit.register(self._safely, self.leave, os.getpid())
        self._hand_over(0)

    def _hand_over(self, patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while self._copies and self._writer:
            step, layers, copy, event = self._copies[0]
            if event is None or event.query():
                self._writer.put(step, dict(zip(layers, copy.tolist())))  # noqa: B905
                del self._copies[0]
            elif time.monotonic() >= deadline:
                return

    def leave(self, pid: int) -> None:
        if self._writer and os.getpid() == pid:
            self._hand_over(_AT_EXIT_S)
            self._writer.close()


def _counts_here(config: Any) -> bool:
    state = sys.modules["megatron.core.parallel_state"]
    is_a_twin = state.get_tensor_model_parallel_rank() > 0 and not config.sequence_parallel
    return bool(state.get_data_parallel_rank() < _REPLICAS and not is_a_twin)


def _iteration() -> int | None:
    """As the log will number the step. Megatron's loop has it, and not every release elsewhere."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "train":
        frame = frame.f_back
    done = frame.f_locals.get("iteration") if frame else None
    return done + 1 if isinstance(done, int) else None


class _Writer:
    """The file is named for the rank, and for how often that rank has started in this job."""

    def __init__(self, folder: str, rank: int) -> None:
        import queue
        import threading

        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, args=(folder, rank), daemon=True)
        self._thread.start()

    def put(self, step: int, tokens: dict[int, list[int]]) -> None:
        if self._queue.qsize() < 10 * _MOST_RECORDS:  # or the file system hangs
            self._queue.put({"step": step, "tokens": tokens})

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(_AT_EXIT_S)

    def _write(self, folder: str, rank: int) -> None:
        import contextlib
        import json
        from pathlib import Path

        with contextlib.suppress(OSError):
            Path(folder).mkdir(mode=0o700, exist_ok=True)
            path = Path(folder, f"{rank}.{len([*Path(folder).glob(f'{rank}.*.jsonl')])}.jsonl")
            lines: dict[int, str] = {}
            stride = 1
            for number, record in enumerate(iter(self._queue.get, None)):
                lines[number] = json.dumps(record, separators=(",", ": ")) + "\n"
                if len(lines) <= _MOST_RECORDS:
                    with path.open("a") as file:
                        file.write(lines[number])
                    continue
                stride *= 1 + (number // stride > (_MOST_RECORDS - _RECENT) * 2 // 3)
                lines = {n: s for n, s in lines.items() if n % stride == 0 or n > number - _RECENT}
                path.with_suffix(".new").write_text("".join(lines.values()))
                path.with_suffix(".new").replace(path)
