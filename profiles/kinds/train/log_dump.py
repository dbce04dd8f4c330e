"""The dump of arguments in a Megatron log as a profile that repeats the run."""

import math
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.megatron import argument_dump, destinations
from engines.megatron.argument_dump import Dump
from engines.megatron.flags import catalogue
from profiles.document.document import FORMAT
from profiles.document.values import Number, Value, Values
from profiles.importing.flags import typed
from profiles.importing.results import Import, Imported
from profiles.importing.writing import names_for

_SUFFIXES = (".log", ".out", ".err")
_PER_NODE, _SCRIPT = 8, "pretrain_gpt.py"
_SHARDED = {"use-torch-fsdp2", "use-megatron-fsdp"}  # these refuse a single connection


def is_log(path: Path) -> bool:
    with suppress(UserError):
        return path.suffix.lower() in _SUFFIXES or argument_dump.starts_with_one(path)
    return False


def read(path: Path) -> Import:
    dumps = argument_dump.find(path)
    dump = next((dump for dump in reversed(dumps) if dump.is_whole), None)
    if dump is None:
        problem = "its dump of arguments is cut short" if dumps else "it has no dump of arguments"
        raise UserError(f"{path}: {problem}; Megatron prints one on rank 0")
    where = f"{path}:{dump.line}"
    world_size, found = _world_size(dump, where), destinations.recover(dump.values)
    per_node = world_size if world_size <= _PER_NODE else math.gcd(world_size, _PER_NODE)
    env = {} if _SHARDED & found.flags.keys() else {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    values: Values = {("format",): Number(FORMAT), ("kind",): "train", ("script",): _SCRIPT}
    if world_size > per_node:
        values["launch", "backend"] = "slurm"
        values["launch", "nodes"] = Number(world_size // per_node)
    values["launch", "procs_per_node"] = Number(per_node)
    values |= {("env", name): value for name, value in env.items()}
    values |= {("megatron", flag): _value(flag, words) for flag, words in found.flags.items()}
    args = tuple(word for flag, words in found.flags.items() for word in (f"--{flag}", *words))
    (name,) = names_for(path, 1)
    notes = [
        f"a log names no script, environment or nodes: the profile has {_SCRIPT}"
        f" and {per_node} ranks on a node",
        *(["the log has several dumps, and this is the last whole one"] if len(dumps) > 1 else []),
        *_listed("Megatron 0.21 has no flag for", found.unknown),
        *_listed("Megatron 0.21 would not take the value of", found.unusable),
        *_listed("a secret may be in", found.secret),
    ]
    launch = Imported(name, where, values, _SCRIPT, args, env, world_size, [])
    return Import([launch], [f"{where}: {note}" for note in notes])


def _world_size(dump: Dump, where: str) -> int:
    said = dump.values.get("world_size", "")
    if not (said.isdecimal() and len(said) < 8 and int(said)):
        raise UserError(f"{where}: the dump of arguments gives no usable world_size")
    return int(said)


def _value(name: str, words: list[str]) -> Value:
    flag = catalogue.flag(name)
    if not (flag and words):
        return True
    items: list[Value] = [*words] if flag.value_type is str else [*map(typed, words)]
    return items if len(items) > 1 else items[0]


def _listed(reason: str, names: list[str]) -> list[str]:
    return [f"{reason} {', '.join(names)}"] if names else []
