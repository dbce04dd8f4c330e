"""Finds changes to modules that a task did not name, which no sync would carry."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch

from engines.dts.scheduler import conflicts, fingerprints
from engines.dts.scheduler.changes import module_at
from engines.dts.scheduler.fingerprints import Fingerprint
from engines.dts.scheduler.tasks import Failure, Task

_REMEDY = "list every module that a task changes in its dependencies, or pass parallel=False"


class Audit:
    """One rank's model through one shared stage.

    A module may change only from when a task that names it starts, or its sync does, until that
    sync ends. A sync_fn may change any module, so with one it is enough that all ranks end alike.
    """

    def __init__(self, model: Any, tasks: Sequence[Task]) -> None:
        self._model = model if isinstance(model, torch.nn.Module) else torch.nn.Module()
        self.is_strict = not any(task.sync_fn for task in tasks)
        self.has_executed = False  # until then, only a sync_fn can have changed anything
        every = dict(self._model.named_modules())
        named = {m for _, m in self._under({path for task in tasks for path in task.paths})}
        self._unnamed = [(path, module) for path, module in every.items() if module not in named]
        # Weak, so that a module that a task replaces frees its memory.
        self._values = WeakKeyDictionary[Any, Fingerprint]()
        self._children = WeakKeyDictionary[Any, Fingerprint]()
        self._tied = WeakKeyDictionary[Any, set[str]]()
        self._settled = WeakSet[Any]()
        slots = _tensors(modules := {*every.values(), *named})
        self._step = fingerprints.step_for([tensor for _, _, tensor in slots])
        self._remember(modules)
        self._note_ties(slots, named)

    def before(self, task: Task) -> str | None:
        """What has changed in its modules unannounced. Its sync would hide that."""
        paths = task.paths if self.is_strict and self.has_executed else ()
        return next(self._strays(self._under(paths)), None)

    def after(self, task: Task, *, have_all_run: bool) -> None:
        """Once it is synced. If no task is left that could change its modules, none is read."""
        modules = {module for _, module in self._under(task.paths)}
        if have_all_run and self.is_strict:
            self._settled |= modules
            modules = set()
        self._remember(modules)
        if len(modules) > 1:
            self._note_ties(_tensors(modules), modules)
        for path in task.paths:  # it may have replaced the very module that it named
            above, _, name = path.rpartition(".")
            with suppress(AttributeError, KeyError):
                parent = module_at(self._model, above)
                self._children[parent][name] = type(parent._modules[name]).__name__

    def so_far(self) -> str | None:
        """Of the modules that no task names. It is safe while others are being synced."""
        unnamed = self._unnamed if self.is_strict else []
        return next(self._strays(unnamed, with_children=False), None)

    def at_the_end(self) -> dict[str, int]:
        """All that changed unannounced, with a checksum for other ranks to compare."""
        if self.is_strict and not self.has_executed:
            return {}
        return {
            _joined(path, name): zlib.crc32(repr(value).encode())
            for path, module in self._model.named_modules()
            for name, value in self._changes(module, with_children=True)
        }

    def _under(self, paths: Iterable[str]) -> Iterator[tuple[str, Any]]:
        for path in paths:
            with suppress(AttributeError):  # an earlier task has removed it
                yield from module_at(self._model, path).named_modules(prefix=path)

    def _remember(self, modules: set[Any]) -> None:
        for module in modules:
            self._values[module] = fingerprints.of_values(module, self._step)
            self._children[module] = fingerprints.of_children(module)

    def _note_ties(self, slots: list[tuple[Any, str, Any]], named: set[Any]) -> None:
        """Memory that a named module shares with another changes there too, and rightly."""
        if len({tensor.untyped_storage().data_ptr() for _, _, tensor in slots}) == len(slots):
            return
        stretch_of, _ = conflicts.stretches({id(tensor): tensor for _, _, tensor in slots})
        users = Counter(stretch_of[id(tensor)] for _, _, tensor in slots)
        reached = {stretch_of[id(tensor)] for module, _, tensor in slots if module in named}
        for module, name, tensor in slots:
            if users[stretch := stretch_of[id(tensor)]] > 1 and stretch in reached:
                self._tied.setdefault(module, set()).add(name)

    def _strays(
        self, modules: Iterable[tuple[str, Any]], *, with_children: bool = True
    ) -> Iterator[str]:
        for path, module in modules:
            for name, _ in self._changes(module, with_children=with_children):
                yield _joined(path, name)

    def _changes(self, module: Any, *, with_children: bool) -> Iterator[tuple[str, object]]:
        if module in self._settled:
            return
        old, new = self._values.get(module, {}), fingerprints.of_values(module, self._step)
        if with_children:
            old, new = old | self._children.get(module, {}), new | fingerprints.of_children(module)
        if old != new:
            tied = self._tied.get(module, ())
            for name in sorted(old.keys() | new.keys(), key=lambda n: (n == "training", n)):
                if name not in tied and old.get(name) != new.get(name):
                    yield name, new.get(name)


def blame(stray: str, rank: int, executed: Sequence[Task]) -> Failure:
    """`executed` has what this rank has run in the stage."""
    if len(executed) == 1:
        who, task_id = str(executed[0]), executed[0].id
    else:
        likely = next((task for task in executed if not task.paths), None)
        who, task_id = f"a task, perhaps {likely}," if likely else "a task", None
    message = f"{who} changed {stray} on rank {rank} without naming its module: {_REMEDY}"
    return Failure(message, rank, task_id, syncs_can_finish=True)


def disagreement(strays: dict[int, dict[tuple[int, str], int]]) -> str | None:
    """`strays` has what each rank found at the end, by stage and name."""
    for rank in sorted(strays):
        if differing := strays[0].items() ^ strays[rank].items():
            (_, stray), _ = min(differing)
            message = f"{stray} differs between ranks 0 and {rank}, as it was changed by a task"
            return f"{message} that did not name its module: {_REMEDY}"
    return None


def _tensors(modules: Iterable[Any]) -> list[tuple[Any, str, Any]]:
    return [
        (module, name, value)
        for module in modules
        for name, value in fingerprints.held(module).items()
        if isinstance(value, torch.Tensor) and fingerprints.is_readable(value)
    ]


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
