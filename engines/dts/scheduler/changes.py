"""What a task did to its modules, in a form that another rank can repeat on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

Slot = tuple[str, str, str]  # a module's path, one of _TABLES, and a name in that table
_TABLES = ("_parameters", "_buffers")
_VALUES = (type(None), bool, int, float, str, torch.dtype, torch.Tensor)


class Spec(NamedTuple):
    """A tensor whose values travel in a flat buffer."""

    dtype: Any
    shape: tuple[int, ...]
    device: str  # only the type: each rank has its own GPU
    requires_grad: bool
    is_parameter: bool
    origin: Slot | None  # where this very object was before the task
    is_in_place: bool  # it also has its old memory


@dataclass
class Changes:
    specs: list[Spec] = field(default_factory=list)
    # By module and table: every name, with a number in `specs`, None, or a tensor sent whole.
    tables: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    transient: dict[str, set[str]] = field(default_factory=dict)  # buffers left out of state_dict
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    children: dict[str, list[str]] = field(default_factory=dict)  # where the names have changed
    grafts: dict[str, Any] = field(default_factory=dict)  # new modules, sent whole

    def targets(self, model: Any) -> list[Any]:
        """Make this rank's modules match. Returns the tensors, which still lack their values."""
        near: dict[int, list[Any]] = {}  # by spec, what its module holds now
        for (path, _), entries in self.tables.items():
            module = module_at(model, path)
            own = [t for table in _TABLES for t in getattr(module, table).values() if t is not None]
            near |= {number: own for number in entries.values() if isinstance(number, int)}
        tensors = [_target(model, spec, near[number]) for number, spec in enumerate(self.specs)]
        for (path, table), entries in self.tables.items():
            held = getattr(module_at(model, path), table)
            held.clear()
            held.update({k: tensors[v] if isinstance(v, int) else v for k, v in entries.items()})
        for path, names in self.transient.items():
            module_at(model, path)._non_persistent_buffers_set = names
        for path, values in self.attributes.items():
            vars(module_at(model, path)).update(values)
        for path, graft in self.grafts.items():
            parent, _, name = path.rpartition(".")
            module_at(model, parent)._modules[name] = graft
        for path, order in self.children.items():
            module = module_at(model, path)
            module._modules = {name: module._modules.get(name) for name in order}
        return tensors


class Before:
    """Taken just before a task. It holds references and copies no tensor."""

    def __init__(self, model: Any, paths: Sequence[str]) -> None:
        self._model = model
        self._roots = [p for p in paths if not any(p.startswith(f"{other}.") for other in paths)]
        self._modules: dict[str, tuple[Any, dict[str, Any], list[str]]] = {}
        self._filled: set[tuple[str, str]] = set()  # tables
        self._tensors: dict[int, tuple[Any, Slot, object]] = {}
        for root in self._roots:
            for path, module in module_at(model, root).named_modules(None, root, False):
                self._modules[path] = module, dict(vars(module)), list(module._modules)
                for table in _TABLES:
                    for name, tensor in getattr(module, table).items():
                        self._filled.add((path, table))
                        if is_flat(tensor):
                            self._tensors[id(tensor)] = tensor, (path, table, name), _memory(tensor)

    def changes(self) -> tuple[Changes, list[Any]]:
        """With the tensor of each spec. All are sent: a write through `.data` leaves no mark."""
        changes, tensors, numbers = Changes(), list[Any](), dict[int, int]()

        def entry(tensor: Any) -> Any:
            if id(tensor) not in self._tensors and not is_flat(tensor):
                return tensor
            if id(tensor) not in numbers:
                numbers[id(tensor)] = len(tensors)
                tensors.append(tensor)
                changes.specs.append(self._spec(tensor))
            return numbers[id(tensor)]

        for root in self._roots:
            for path, module in self._kept(root, module_at(self._model, root), changes):
                _, attributes, children = self._modules[path]
                for table in _TABLES:
                    if (held := getattr(module, table)) or (path, table) in self._filled:
                        changes.tables[path, table] = {name: entry(t) for name, t in held.items()}
                if module._buffers:
                    changes.transient[path] = module._non_persistent_buffers_set
                if assigned := _assigned(attributes, vars(module)):
                    changes.attributes[path] = assigned
                if list(module._modules) != children:
                    changes.children[path] = list(module._modules)
        return changes, tensors

    def _kept(self, path: str, module: Any, changes: Changes) -> Iterator[tuple[str, Any]]:
        """The modules that are where they were. The others become grafts."""
        if path in self._modules and self._modules[path][0] is module:
            yield path, module
            for name, child in module._modules.items():
                yield from self._kept(f"{path}.{name}", child, changes)
        elif module is not None or path in self._modules:
            changes.grafts[path] = module

    def _spec(self, tensor: Any) -> Spec:
        _, origin, memory = self._tensors.get(id(tensor), (None, None, None))
        return Spec(
            tensor.dtype,
            tuple(tensor.shape),
            tensor.device.type,
            tensor.requires_grad,
            isinstance(tensor, nn.Parameter),
            origin,
            is_in_place=memory == _memory(tensor),
        )


def module_at(model: Any, path: str) -> Any:
    """A tenth of the time of `get_submodule`, which is left for what is not a plain child."""
    module = model
    for name in path.split(".") if path else ():
        if (module := module._modules.get(name)) is None:
            return model.get_submodule(path)
    return module


def _assigned(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in new.items() if old.get(name, old) is not v and is_value(v)}


def is_value(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, _VALUES) for item in value)
    return isinstance(value, _VALUES)


def is_flat(tensor: Any) -> bool:
    """Whether its bytes say all there is to say, unlike those of a sparse or quantized one."""
    if type(tensor) not in (torch.Tensor, nn.Parameter) and (
        tensor is None or nn.parameter.is_lazy(tensor) or type(tensor.data) is not torch.Tensor
    ):
        return False
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_meta)


def _memory(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.dtype


def _device(spec: Spec, near: list[Any]) -> Any:
    """A rank may spread its model over several GPUs. A bare type means the current one."""
    return next((t.device for t in near if t.device.type == spec.device), spec.device)


def _target(model: Any, spec: Spec, near: list[Any]) -> Any:
    """The same object as before where the executor kept it, so that ties and optimizers hold."""
    old = None
    if spec.origin:
        path, table, name = spec.origin
        old = getattr(module_at(model, path), table).get(name)
    device = _device(spec, near if old is None else [old])
    if old is None or not is_flat(old):
        new = torch.empty(spec.shape, dtype=spec.dtype, device=device)
        return nn.Parameter(new, spec.requires_grad) if spec.is_parameter else new
    if not (spec.is_in_place and old.shape == spec.shape and old.dtype == spec.dtype):
        old.requires_grad_(False)
        old.data = torch.empty(spec.shape, dtype=spec.dtype, device=device)
    if spec.is_parameter and old.requires_grad != spec.requires_grad:
        old.requires_grad_(spec.requires_grad)
    return old
