"""Which tasks must wait for which, and which are the most urgent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch

from engines.dts.scheduler.changes import module_at
from engines.dts.scheduler.tasks import Task


@dataclass(frozen=True)
class Graph:
    """By task index. Edges stay within a stage, since a stage waits for all of the one before."""

    stages: list[range]  # runs of tasks that are all parallel, or all not
    before: list[tuple[int, ...]]
    after: list[list[int]]
    cost: list[float]
    ahead: list[float]  # the cost of the costliest chain that starts with it
    place: list[int]  # in the order of urgency: 0 goes first


def build(model: Any, tasks: Sequence[Task], *, reorder: bool) -> Graph:
    touched, sizes = _footprints(model, {path for t in tasks if t.parallel for path in t.paths})
    stages: list[range] = []
    before: list[tuple[int, ...]] = []
    after: list[list[int]] = [[] for _ in tasks]
    costs: list[float] = []
    for parallel, stage in groupby(tasks, lambda task: task.parallel):
        first, last_user = len(before), dict[int, int]()
        for task in stage:
            parts = {part for path in task.paths for part in touched[path]} if parallel else set()
            before.append(tuple(sorted({last_user[part] for part in parts if part in last_user})))
            last_user.update(dict.fromkeys(parts, task.index))
            for earlier in before[-1]:
                after[earlier].append(task.index)
            size = sum(sizes.get(part, 0) for part in parts)
            costs.append(size if task.cost is None else task.cost)
        stages.append(range(first, len(before)))
    costs = costs if any(costs) else [1] * len(costs)
    ahead, places = _urgency(costs, after)
    return Graph(stages, before, after, costs, ahead, places if reorder else [*range(len(tasks))])


def _urgency(costs: list[float], after: list[list[int]]) -> tuple[list[float], list[int]]:
    """First comes the task with the costliest chain ahead of it, then the longest, then oldest."""
    ahead = [(0.0, 0)] * len(costs)
    for index in reversed(range(len(costs))):
        cost, length = max((ahead[later] for later in after[index]), default=(0.0, 0))
        ahead[index] = cost + costs[index], length + 1
    places = [0] * len(costs)
    for place, index in enumerate(sorted(range(len(costs)), key=ahead.__getitem__, reverse=True)):
        places[index] = place
    return [cost for cost, _ in ahead], places


def _footprints(model: Any, paths: set[str]) -> tuple[dict[str, set[int]], dict[int, int]]:
    """The modules and stretches of memory under each path, and the bytes in each stretch.

    Going by identity rather than by name finds tied weights and shared modules too.
    """
    modules = {path: list(module_at(model, path).modules()) for path in paths}
    owned = {id(module): list(_tensors(module)) for found in modules.values() for module in found}
    stretch_of, sizes = stretches({id(t): t for tensors in owned.values() for t in tensors})
    touched = {
        path: {*map(id, found), *(stretch_of[id(t)] for m in found for t in owned[id(m)])}
        for path, found in modules.items()
    }
    return touched, sizes


def _tensors(module: Any) -> Iterator[Any]:
    every = (*module._parameters.values(), *module._buffers.values())
    return (tensor for tensor in every if tensor is not None)


def stretches(tensors: dict[int, Any]) -> tuple[dict[int, int], dict[int, int]]:
    """Tensors whose memory overlaps form one stretch, which has the id of the first."""
    stretch_of, extents = {key: key for key in tensors}, []
    sizes = {}
    for key, tensor in tensors.items():
        if torch.nn.parameter.is_lazy(tensor):
            continue
        sizes[key] = tensor.numel() * tensor.element_size()
        if tensor.layout == torch.strided and sizes[key] and (start := tensor.data_ptr()):
            reach = sum(
                (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
            end = start + (reach + 1) * tensor.element_size()
            extents.append((str(tensor.device), start, end, key))
    current, reached = 0, ("", -math.inf)
    for device, start, end, key in sorted(extents):
        if (device, start) >= reached:
            current = key
        else:
            stretch_of[key] = current
            sizes[current] += sizes.pop(key)
        reached = max(reached, (device, end))
    return stretch_of, sizes
