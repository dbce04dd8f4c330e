"""Makes sure that all ranks are about to run the same tasks, before any starts."""

import hashlib
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from functools import partial
from itertools import zip_longest
from pathlib import PurePath

import torch

from engines.dts.scheduler.conflicts import Graph
from engines.dts.scheduler.peers import Peers
from engines.dts.scheduler.tasks import SchedulerError, Task, function_name

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, Enum, PurePath, torch.dtype)
_DEEPEST = 16  # arguments are compared down to this level
_QUOTED = 300


def meet(peers: Peers, tasks: Sequence[Task], graph: Graph, policy: str, offer: bytes) -> bytes:
    """Returns rank 0's `offer`, which is as long on every rank."""
    texts = [_describe(task, graph, policy) for task in tasks]
    digest = _digest("\n".join(texts) + str(graph.place))
    try:
        gathered = peers.gather_bytes(digest + offer)
    except RuntimeError as error:
        gone = peers.sever()
        who = f"rank {' or '.join(map(str, gone))}" if 0 < len(gone) < 8 else "a rank"
        message = f"{who} died, or did not call run() in time"
        raise SchedulerError(message, gone[0] if len(gone) == 1 else None) from error
    for rank, theirs in enumerate(gathered):
        if theirs[: len(digest)] != gathered[0][: len(digest)]:
            raise _mismatch(peers, rank, tasks, texts)
    return gathered[0][len(digest) :]


def _mismatch(peers: Peers, odd: int, tasks: Sequence[Task], texts: list[str]) -> SchedulerError:
    digests = peers.gather([*map(_digest, texts)] if peers.rank in (0, odd) else None)
    pairs = enumerate(zip_longest(digests[0], digests[odd]))
    index = next((index for index, (ours, theirs) in pairs if ours != theirs), None)
    if index is None:
        message = f"the modules of rank {odd} differ in size from those of rank 0: give a cost"
        return SchedulerError(f"ranks submitted different work: {message}", odd)
    own = (tasks[index].id, texts[index][:_QUOTED]) if index < len(tasks) else (None, "missing")
    found = peers.gather(own)
    task_id = found[0][0] or found[odd][0]
    message = f"task {task_id} is {found[0][1]} on rank 0, but {found[odd][1]} on rank {odd}"
    return SchedulerError(f"ranks submitted different work: {message}", odd, task_id)


def _describe(task: Task, graph: Graph, policy: str) -> str:
    if not task.parallel:  # each rank runs its own, so the arguments may well differ
        return "[parallel=False]"
    facts = {
        "dependencies": list(task.paths),
        "sync_fn": task.sync_fn and _text(task.sync_fn, set()),
        "overlap_sync": task.overlap_sync,
        "cost": task.cost,
        "after": graph.before[task.index],
        "policy": policy,
    }
    said = ", ".join(f"{name}={value}" for name, value in facts.items() if value)
    return f"{_call(task.fn, task.args, task.kwargs, set())} [{said}]"


def _call(fn: object, args: Sequence[object], kwargs: Mapping[str, object], seen: set[int]) -> str:
    named = (f"{name}={_text(kwargs[name], seen)}" for name in sorted(kwargs))
    return f"{_text(fn, seen)}({', '.join([*(_text(arg, seen) for arg in args), *named])})"


def _text(value: object, within: set[int]) -> str:
    """The same in every process for the same value. Of most objects that is only their type."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}"
    if id(value) in within or len(within) >= _DEEPEST:
        return "..."
    within = within | {id(value)}
    if isinstance(value, partial):
        return _call(value.func, value.args, value.keywords, within)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_text(item, within) for item in value)}]"
    if isinstance(value, dict | Set):
        items = value.items() if isinstance(value, dict) else value
        return f"{{{', '.join(sorted(_text(item, within) for item in items))}}}"
    return function_name(value)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
