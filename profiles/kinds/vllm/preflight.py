"""What a vLLM job needs of files and of this machine."""

import errno
import os
import socket
from collections.abc import Iterator
from dataclasses import replace

from engines.files import why_missing
from engines.findings import Finding
from engines.home import typed_path
from engines.interpreters import how_to_add
from engines.jobs import gpus
from engines.models import checkpoints
from engines.vllm import commands
from profiles.core import launching
from profiles.core.hooks import LaunchSummary
from profiles.document.values import as_text
from profiles.kinds.vllm import planning, setting_checks
from profiles.kinds.vllm.checking import About
from profiles.kinds.vllm.judging import checkpoint_of, release_of
from profiles.kinds.vllm.spec import VllmSpec

_SOURCES = {"stated": "as vllm_version says", "installed": "which is installed"}
_SOURCES["assumed"] = "the newest"


def preflight(spec: VllmSpec) -> list[Finding]:
    return launching.preflight(spec) or [
        *_program(spec),
        *_files(spec),
        *(_this_machine(spec) if spec.launch.backend == "local" else ()),
    ]


def describe(spec: VllmSpec) -> LaunchSummary:
    """A file that is missing here may be there where the job is launched."""
    findings = [replace(finding, severity="warning") for finding in _files(spec)]
    models, devices_needed = [*spec.active.values()], planning.devices_needed(spec)
    if not models:
        return LaunchSummary(findings=findings)
    if spec.mode != "sweep":
        args = planning.server(spec, ())
    else:
        args = commands.benchmark_of(planning.benchmark(spec, ()), models[0])
    release = release_of(spec)
    line = f"{summary(spec)}; judged as {release}, {_SOURCES[release.source]}"
    return LaunchSummary(devices_needed, planning.script_of(spec) or "vllm", args, line, findings)


def summary(spec: VllmSpec) -> str:
    models = [*spec.active.values()]
    if spec.mode == "serve" and models:
        host, port = map(as_text, setting_checks.address(spec))
        return f"serves {models[0].name} on {host}:{port}"
    if spec.mode == "load" and models:
        users = ", ".join(map(str, models[0].batches))
        return f"serves {models[0].name}, and measures it with {users} users"
    counts = {
        "model": len(models),
        "point": sum(len(model.points(paired=spec.is_paired)) for model in models),
        "device": planning.devices_needed(spec),
    }
    return ", ".join(f"{count} {name}{'s' * (count != 1)}" for name, count in counts.items())


def _missing(spec: VllmSpec, message: str, key: str) -> Finding:
    if spec.launch.backend == "slurm":
        return Finding("warning", "missing-file", f"{message} here; the nodes may differ", (key,))
    return launching.missing(spec, message, key)


def _program(spec: VllmSpec) -> list[Finding]:
    program, key = planning.program(spec)[0], "launch.python"
    if program != "vllm":
        return launching.missing_program(spec, program, "interpreter", key)
    found = [] if planning.own_vllm() else launching.missing_program(spec, program, "program", key)
    return [replace(finding, message=f"{finding.message}: {install_hint()}") for finding in found]


def _files(spec: VllmSpec) -> Iterator[Finding]:
    cwd = launching.working_folder(spec)
    for key, model in spec.active.items():
        if not isinstance(model.path, str) or checkpoint_of(spec, model):
            continue
        path, about = cwd / model.path, About(key, model)
        if not (cause := why_missing(path)):
            if path.is_dir() and why_missing(path / "params.json"):  # Mistral's own format
                message = f"{model.name}: the path {path} has no config.json that can be read"
                yield _missing(spec, message, f"{key}.path")
        elif checkpoints.may_be_on_the_hub(model.path):
            message = "is no folder here, so vLLM will download it; its sizes are not checked"
            yield about("warning", "not-here", f"the path {model.path} {message}", "path")
        else:
            yield _missing(spec, f"{model.name}: the path {path} {cause}", f"{key}.path")
    script = planning.script_of(spec)
    if isinstance(script, str) and (cause := why_missing(cwd / script)):
        yield _missing(spec, f"the script {cwd / script} {cause}", "sweep.script")
    topology = spec.env.get("NCCL_TOPO_FILE")
    if isinstance(topology, str) and (cause := why_missing(cwd / topology)):
        message = f"NCCL_TOPO_FILE {topology} {cause} here"
        yield Finding("warning", "missing-file", message, ("env.NCCL_TOPO_FILE",))
    if spec.mode != "serve" and isinstance(spec.sweep.results, str):
        folder = typed_path(spec.sweep.results, cwd)
        nearest = next(each for each in (folder, *folder.parents) if not why_missing(each))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            message = f"results cannot go to {folder}: {nearest} is no folder that you can write"
            yield _missing(spec, message, "sweep.results")


def _this_machine(spec: VllmSpec) -> Iterator[Finding]:
    found, needed = len(gpus.memories_gib()), planning.devices_needed(spec)
    if 0 < found < needed:  # with none, the devices may be another maker's
        message = f"this machine has {found} NVIDIA GPUs, and a model needs {needed}"
        yield Finding("warning", "too-few-gpus", message, ("launch.procs_per_node",))
    if spec.mode == "serve" and spec.active:
        host, port = map(as_text, setting_checks.address(spec))
        if port.isdecimal() and _is_taken(host, int(port)):
            yield Finding(
                "error", "port", f"port {port} is in use on this machine", ("serve.port",)
            )


def _is_taken(host: str, port: int) -> bool:
    """vLLM would share the port with another vLLM, and then each gets some of the requests."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host if host[:1].isdecimal() else "127.0.0.1", port))
        except (OSError, OverflowError) as error:
            return getattr(error, "errno", None) == errno.EADDRINUSE
    return False


def install_hint() -> str:
    return f"set launch.python to an environment that has it, or {how_to_add('vllm')}"
