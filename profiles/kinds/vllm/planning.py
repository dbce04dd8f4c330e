"""The job that a vLLM profile stands for."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from engines.errors import UserError
from engines.jobs import sweep
from engines.jobs.plan import JobPlan, Step
from engines.jobs.slurm import batch_script
from engines.jobs.words import Word
from engines.shell.commands.vllm import MODULE
from engines.vllm import commands, load_test
from engines.vllm.commands import Benchmark
from engines.vllm.load_test import LoadTest
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.kinds.vllm.spec import VllmSpec


def plan(spec: VllmSpec) -> JobPlan:
    base = launching.plan(spec, program(spec))
    (command,) = base.steps
    if base.request is not None:
        base = replace(base, request=_request(spec))
    if not spec.launch.python and not shutil.which("vllm") and (own := own_vllm()):
        base = replace(base, fallback_bin=own.parent)
    if spec.mode == "serve" and spec.active:
        return replace(base, steps=(server(spec, command),))
    folder = launching.with_home(spec.sweep.results or "results")
    if spec.mode == "load" and spec.active:
        return _load(spec, base, folder)
    models = [*spec.active.values()]
    made = commands.sweep(benchmark(spec, command), models, folder, spec.sweep.resume)
    return sweep.planned(base, made)


def _load(spec: VllmSpec, base: JobPlan, folder: Word) -> JobPlan:
    (command,), (model,) = base.steps, spec.active.values()
    serving, table = server(spec, command), spec.load
    test = LoadTest(command, serving, table.rounds, table.startup_s, tuple(table.flags))
    return load_test.planned(base, test, model, spec.is_paired, folder, spec.sweep.resume)


def program(spec: VllmSpec) -> list[Word]:
    python = launching.with_home(spec.launch.python or "")
    if script := script_of(spec):
        return [python or "python3", script]
    if not python:
        return ["vllm"]
    # Its own command has a home in every version, while the module has moved.
    beside = (
        f"{python.rpartition('/')[0]}/vllm" if isinstance(python, str) and "/" in python else ""
    )
    is_there = beside and shutil.which(launching.working_folder(spec) / beside)
    return [beside] if is_there else [python, "-m", MODULE]


def script_of(spec: VllmSpec) -> Word | None:
    script = spec.sweep.script
    return launching.with_home(script) if script and spec.mode == "sweep" else None


def benchmark(spec: VllmSpec, command: Step) -> Benchmark:
    takes_lists, is_script = spec.sweep.takes_lists, bool(spec.sweep.script)
    if takes_lists and not is_script:
        raise UserError("sweep.takes_lists needs sweep.script: vllm bench runs one point at a time")
    extra = tuple(spec.extra_args)
    return Benchmark(command, is_script, takes_lists, spec.is_paired, spec.flags, extra)


def server(spec: VllmSpec, command: Step) -> Step:
    (model,) = spec.active.values()
    address = {"host": (spec.serve.host or "127.0.0.1",), "port": (str(spec.serve.port),)}
    return commands.server(command, model, {**address, **spec.flags}, tuple(spec.extra_args))


def devices_needed(spec: VllmSpec) -> int:
    return max(map(spec.devices_of, spec.active.values()), default=1)


def own_vllm() -> Path | None:
    path = Path(sys.executable).with_name("vllm")
    return path if path.exists() else None


def _request(spec: VllmSpec) -> dict[str, tuple[Word, ...]]:
    """One task, since vLLM starts its own workers."""
    launch = spec.launch
    gpus = (
        launch.procs_per_node
        if "procs_per_node" in launch.model_fields_set
        else devices_needed(spec)
    )
    names_gpus = batch_script.GPU_OPTIONS & launch.slurm.keys()
    given, each = chosen(launch.slurm), 0 if names_gpus else gpus
    has_gpus = each or names_gpus & given.keys()
    shares = (
        batch_script.shares(launch.slurm, ranks_per_node=gpus, tasks_per_node=1) if has_gpus else {}
    )
    return dict(
        batch_script.request(
            given, nodes=launch.nodes, tasks_per_node=1, gpus_per_node=each, shares=shares
        )
    )
