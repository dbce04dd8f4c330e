"""Where a profile sets each of vLLM's flags, and so which keys a change to them has to touch."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from engines.findings import Fix
from engines.jobs.words import Word
from engines.shell.slurm import gpus_per_node
from engines.vllm.arguments import Arguments, Change
from engines.vllm.commands import long_name
from engines.vllm.models import FLAG_OF
from profiles.core.schema import chosen
from profiles.core.under_slurm import DEVICE_LISTS
from profiles.document.values import as_text, dotted
from profiles.kinds.vllm.spec import VllmSpec

_FIELD_OF = {FLAG_OF[f]: f for f in ("tp", "dtype", "max_model_len", "gpu_memory_utilization")}
_USUAL_NODE = 8
_STARTS_A_FLAG = re.compile(r"--?[A-Za-z]")


def key_of(spec: VllmSpec, model_key: str, given: Arguments, flag: str) -> str:
    """The key that has the last word on it, or that would be set for it."""
    for key, words in _lists(spec, model_key).items():
        if len(_without(words, given.spellings(flag))) < len(words):
            return key
    shared, own = _shared(spec, given.spellings(flag)), spec.model[model_key.removeprefix("model.")]
    if flag in _FIELD_OF and (not shared or _FIELD_OF[flag] in own.model_fields_set):
        return f"{model_key}.{_FIELD_OF[flag]}"
    return next(iter(shared), f"vllm.{flag.replace('-', '_')}")


def fix_of(spec: VllmSpec, model_key: str, given: Arguments, change: Change) -> Fix:
    """Other models keep their settings. Empty if a list would have to be rewritten that cannot."""
    fix: dict[str, str | Literal[True] | None] = {}
    before, own_list = _lists(spec, model_key), f"{model_key}.flags"
    lists, own = dict(before), spec.model[model_key.removeprefix("model.")]
    for flag, value in change.items():
        lists = {key: _without(words, given.spellings(flag)) for key, words in lists.items()}
        shared = _shared(spec, given.spellings(flag))
        field = _FIELD_OF.get(given.names.get(flag, flag))
        if value is None:
            fix |= dict.fromkeys(shared)
            fix |= {f"{model_key}.{field}": None} if field in own.model_fields_set else {}
        elif field:
            fix |= dict.fromkeys(shared if len(spec.models) == 1 else [])
            fix[f"{model_key}.{field}"] = value
        elif len(spec.models) > 1 and not shared:
            lists[own_list] = [*lists[own_list], f"--{flag}", *([] if value is True else [value])]
        else:
            same = (key for key in shared if long_name(key.partition(".")[2].strip('"')) == flag)
            fix |= {**dict.fromkeys(shared), next(same, f"vllm.{flag.replace('-', '_')}"): value}
    for key, words in lists.items():
        if words != before[key]:
            if not all(isinstance(word, str) for word in words):
                return {}
            fix[key] = json.dumps(words, ensure_ascii=False) if words else None
    return fix


def requested(spec: VllmSpec) -> Iterator[tuple[str, int]]:
    """The keys that limit a node's devices."""
    launch = spec.launch
    for name in DEVICE_LISTS:
        if isinstance(devices := spec.env.get(name), str):
            yield f"env.{name}", len(devices.replace(",", " ").split())
    options = {name: as_text([*words]) for name, words in chosen(launch.slurm).items()}
    if launch.backend == "slurm":
        for name in ("gres", "gpus-per-node", "gpus", "gpus-per-task"):
            written = {name.replace("task", "node"): options.get(name)}
            if count := gpus_per_node(written):
                yield f"launch.slurm.{name}", count
                return
    if "procs_per_node" in launch.model_fields_set:
        yield "launch.procs_per_node", launch.procs_per_node


def room_for(spec: VllmSpec, gpus: int, dp: int, *, exactly: bool = False) -> Fix | None:
    """As `asking_for`, but on Slurm what one node cannot have is spread over several, with Ray."""
    per_node = max([_USUAL_NODE, *(count for _, count in requested(spec))])
    if gpus <= per_node or spec.launch.backend != "slurm":
        return asking_for(spec, gpus, exactly=exactly)
    fix = {"launch.nodes": str(math.ceil(gpus / per_node)), "launch.procs_per_node": str(per_node)}
    backends = ["distributed_executor_backend", *["data_parallel_backend"] * (dp > 1)]
    each = asking_for(spec, per_node)
    return None if each is None else {**each, **fix, **{f"vllm.{name}": "ray" for name in backends}}


def asking_for(spec: VllmSpec, gpus: int, *, exactly: bool = False) -> Fix | None:
    """What makes the job have so many. None if only the user can say which devices are theirs."""
    fix = {}
    for key, count in requested(spec):
        if key.startswith("env."):
            if 0 < count < gpus:
                return None
        elif count < gpus or (exactly and count > gpus):
            text = as_text([*(spec.launch.slurm.get(key.rpartition(".")[2]) or [str(count)])])
            fix[key] = re.sub(r"(^|(?<=gpu:)|(?<=:))[0-9]+(?=$|,)", str(gpus), text, count=1)
            if fix[key] == text:
                return None
    return fix


def _lists(spec: VllmSpec, model_key: str) -> dict[str, list[Word]]:
    return {f"{model_key}.flags": [*spec.models[model_key].flags], "extra_args": spec.extra_args}


def _shared(spec: VllmSpec, spellings: set[str]) -> list[str]:
    names = (name for name in chosen(spec.vllm) if _is_among(name, spellings))
    return [dotted(("vllm", name)) for name in names]


def _is_among(typed: str, spellings: set[str]) -> bool:
    return not spellings.isdisjoint({long_name(typed), typed.lstrip("-").replace("_", "-")})


def _without(words: Sequence[Word], spellings: set[str]) -> list[Word]:
    kept, is_its = [], False
    for word in words:
        if _STARTS_A_FLAG.match(text := as_text(word)):
            is_its = _is_among(re.split(r"[=.]", text)[0], spellings)
        kept += [] if is_its else [word]
    return kept
