#!/usr/bin/env python3
"""Print the table of engines/vllm/releases for the vLLM that this interpreter imports.

Another release needs no install: unzip its wheel, and put that folder on PYTHONPATH. Whatever it
cannot import is stood in for, since only its parsers are built.
"""

import contextlib
import dataclasses
import importlib
import importlib.abc
import importlib.machinery
import re
import sys
import typing
from unittest.mock import MagicMock

COMMANDS = {
    "serve": ("vllm.entrypoints.cli.serve", "make_arg_parser"),
    "throughput": ("vllm.benchmarks.throughput", "add_cli_args"),
    "load": ("vllm.benchmarks.serve", "add_cli_args"),
}
DEFAULTS = {"gpu_memory_utilization", "num_prompts", "random_input_len", "random_output_len"}
# Where a release lists the names that it accepts after parsing. The first that it has counts.
LISTS = {
    "attention_backend": [
        "v1.attention.backends.registry:AttentionBackendEnum",
        "attention.backends.registry:AttentionBackendEnum",
    ],
    "data_parallel_backend": ["config.parallel:DataParallelBackend"],
    "distributed_executor_backend": ["config.parallel:DistributedExecutorBackend"],
    "load_format": ["model_executor.model_loader:_LOAD_FORMAT_TO_MODEL_LOADER"],
    "moe_backend": ["config.kernel:InTreeMoEBackend", "config.kernel:MoEBackend"],
    "quantization": ["model_executor.layers.quantization:QUANTIZATION_METHODS"],
    "reasoning_parser": ["reasoning:ReasoningParserManager"],
}
ALSO = {"attention_backend": ["auto"]}
BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self):
        self.names = {"vllm._C", "vllm._moe_C", "vllm.vllm_flash_attn"}

    def find_spec(self, name, _path, _target=None):
        if any(f"{name}.".startswith(f"{each}.") for each in self.names):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def imported(name, stand_ins):
    for _ in range(40):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name in stand_ins.names or error.name == name:
                raise
            stand_ins.names.add(error.name)
        except ImportError as error:
            if not (lacking := re.match(r"cannot import name '(\w+)'", str(error))):
                raise
            setattr(sys.modules[error.name], lacking[1], MagicMock)
    raise SystemExit(f"cannot import {name}")


def takes(action, text):
    try:
        action.type(text)
    except Exception:
        return False
    return True


def value_kind(action):
    """Found by trial, as the types are closures."""
    if action.nargs == 0:
        return ""
    if action.dest == "attention_backend":
        return "name"
    if action.type is None:
        return "text"
    if takes(action, "some text"):
        is_folded = action.type("A-b") == "a_b"
        return "name" if is_folded else "text" if takes(action, "{no JSON}") else "table"
    trials = {"json": "{}", "length": "auto", "size": "1k", "real": "1.5", "whole": "1"}
    usual = "json" if "JSON" in (action.help or "") else "text"
    kind = next((kind for kind, text in trials.items() if takes(action, text)), usual)
    return kind + "?" * takes(action, "None")


def names_at(place):
    module, _, name = place.partition(":")
    try:
        found = getattr(importlib.import_module(f"vllm.{module}"), name)
    except (ImportError, AttributeError):
        return []
    if hasattr(found, "reasoning_parsers"):
        return [*found.reasoning_parsers, *getattr(found, "lazy_parsers", ())]
    if hasattr(found, "__members__"):
        return [member.lower() for member in found.__members__]
    return [*(typing.get_args(found) or found)]


def keys_of(action):
    """Of a flag's JSON, if any other key is refused."""
    name = action.dest.title().replace("_", "").lower()
    config = importlib.import_module("vllm.config")
    cls = next((getattr(config, each) for each in dir(config) if each.lower() == name), None)
    if not dataclasses.is_dataclass(cls):
        return []
    validators = getattr(getattr(cls, "__pydantic_decorators__", None), "model_validators", {})
    may_rename = any(each.info.mode != "after" for each in validators.values())
    is_strict = getattr(cls, "__pydantic_config__", {}).get("extra") == "forbid"
    return [*cls.__dataclass_fields__] if is_strict and not may_rename else []


def choices_of(action):
    """A closed list. One that a plug-in can add to is only in the help, and starts with +."""
    if value_kind(action).startswith("json"):
        return ",".join(sorted(keys_of(action)))
    if action.dest == "optimization_level":
        return "0,1,2,3"
    if action.choices:
        return ",".join(sorted(map(str, action.choices)))
    if action.dest == "kv_cache_dtype":  # checked after parsing, in later releases
        return ",".join(sorted(typing.get_args(sys.modules["vllm.config.cache"].CacheDType)))
    if names := next(filter(None, map(names_at, LISTS.get(action.dest, ()))), None):
        return f"+{','.join(sorted({*names, *ALSO.get(action.dest, ())}))}"
    listed = re.fullmatch(r"\{([\w,.+-]+)\}.*", str(action.metavar))
    return f"+{','.join(sorted(listed[1].split(',')))}" if listed else ""


def bounds_by_name():
    config, found = importlib.import_module("vllm.config"), {}
    always = "Vllm Load Observability PrefetchOffload Cache Parallel Scheduler Model"
    for name in f"{always} LoRA Offload UVAOffload".split():
        cls = getattr(config, f"{name}Config", None)
        for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
            limits = getattr(field.default, "metadata", ())
            found[field.name] = ",".join(
                f"{sign}{getattr(limit, key)}"
                for limit in limits
                for key, sign in BOUNDS.items()
                if hasattr(limit, key)
            )
    return found


def main():
    sys.meta_path.insert(0, stand_ins := StandIns())
    from transformers import AutoConfig

    AutoConfig.register = lambda *_, **__: None  # old releases add what Transformers now has
    platforms = imported("vllm.platforms", stand_ins)
    cpu = imported("vllm.platforms.cpu", stand_ins).CpuPlatform
    cpu.import_kernels = lambda *_: None
    platforms._current_platform = cpu()
    new_parser = imported("vllm.engine.arg_utils", stand_ins).FlexibleArgumentParser
    cache, bounds, rows = sys.modules["vllm.config"].CacheConfig, bounds_by_name(), {}
    for command, (module, function) in COMMANDS.items():
        parser = new_parser()
        getattr(imported(module, stand_ins), function)(parser)
        names = {}
        for name, action in parser._option_string_actions.items():
            names.setdefault(action, []).append(name)
        for action, spellings in names.items():
            default = action.default if action.dest in DEFAULTS else None
            if action.dest == "gpu_memory_utilization":
                default = default or cache.DEFAULT_GPU_MEMORY_UTILIZATION
            # A name that turns a switch off starts with !.
            off = getattr(action, "negative_option_strings", None)
            if off is None and len(spellings) > 1 and action.nargs == 0:
                off = [name for name in spellings if name.startswith("--no-")]
            row = (
                " ".join("!" * (name in (off or ())) + name for name in spellings),
                "1" if action.nargs is None else str(action.nargs),
                value_kind(action),
                choices_of(action),
                bounds.get(action.dest, "") * (command != "load"),
                "" if default is None else str(default),
            )
            rows.setdefault(row, []).append(command)
    return [
        "\t".join((",".join(commands), *row)).rstrip() for row, commands in sorted(rows.items())
    ]


with contextlib.redirect_stdout(sys.stderr):
    lines = main()
print(*lines, sep="\n")
