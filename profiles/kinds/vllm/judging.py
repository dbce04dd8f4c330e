"""A profile's model as vLLM would start it: which release, which GPU, and which flags."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace

from engines.errors import UserError
from engines.home import typed_path
from engines.jobs import gpus
from engines.jobs.words import Word
from engines.models import checkpoints
from engines.models.checkpoints import Checkpoint
from engines.serving import subject
from engines.serving.rules import Launch
from engines.simulator.hardware import DEFAULT_GPU, GPUS, Gpu
from engines.vllm import arguments, commands, config_file, release
from engines.vllm.arguments import Arguments, Fault
from engines.vllm.models import Model
from engines.vllm.release import Release
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.document.values import as_text
from profiles.kinds.vllm import planning
from profiles.kinds.vllm.spec import VllmSpec

_IMAGE_TAG = re.compile(
    r"vllm-openai[\w-]*?[:_]v([0-9]+\.[0-9]+)"
)  # or the file that Apptainer pulls
_ACTIVATED = re.compile(r"^\s*(?:source|\.)\s+[\"']?([^\s\"'$]+/bin/activate)\b", re.MULTILINE)


def release_of(spec: VllmSpec) -> Release:
    if spec.vllm_version:
        return Release(spec.vllm_version, "stated")
    tag = _IMAGE_TAG.search(as_text([*spec.launch.wrapper]))
    if tag and (version := release.version_of(tag[1])):
        return Release(version, "installed")
    program = _program(spec)
    with suppress(OSError, UserError):
        path = typed_path(program, launching.working_folder(spec)) if program else None
        if path and (found := release.installed_with(path)):
            return found
    return release.newest()


def _program(spec: VllmSpec) -> str | None:
    """A file in the `bin` of vLLM's environment, if that can be told without running it."""
    launch = spec.launch
    if launch.wrapper:  # such as a container
        return None
    if isinstance(launch.python, str) and "/" in launch.python:
        return launch.python
    if launch.setup or "PATH" in spec.env:
        return next(reversed(_ACTIVATED.findall("\n".join(launch.setup))), None)
    return shutil.which(as_text(launch.python or "vllm")) or str(planning.own_vllm() or "")


def known_gpu(spec: VllmSpec) -> Gpu | None:
    """By the profile's word, Slurm's request or this machine's driver."""
    request = chosen(spec.launch.slurm) if spec.launch.backend == "slurm" else {}
    typed = [words for key, words in request.items() if key.startswith(("gres", "gpus", "constr"))]
    gpu = _named(spec.simulator.gpu or "") or _named(as_text([w for each in typed for w in each]))
    gib = spec.gpu_gib or spec.simulator.memory_gib
    if not (gpu or gib) and spec.launch.backend == "local":
        gib, gpu = max(gpus.memories_gib(), default=None), _named(" ".join(gpus.names()))
    return replace(gpu or GPUS[DEFAULT_GPU], memory_gib=gib) if gib else gpu


def _named(text: str) -> Gpu | None:
    """Only where the name settles its memory: an A100 may have 40 GB, and an H100 NVL has 94."""
    words = set(re.split(r"[\W_]+", text.upper()))
    if "|" in text or "NVL" in words:
        return None
    for gpu in GPUS.values():
        model, *others = gpu.name.upper().split("-")
        if model in words and all(word in words for word in others if word.endswith("GB")):
            return gpu
    return None


def checkpoint_of(spec: VllmSpec, model: Model) -> Checkpoint | None:
    if not isinstance(model.path, str):
        return None
    env = {**os.environ, **{name: v for name, v in spec.env.items() if isinstance(v, str)}}
    return checkpoints.find(model.path, launching.working_folder(spec), env)


def words_of(spec: VllmSpec, model: Model) -> list[Word]:
    return commands.model_words(model, spec.flags, (*spec.extra_args,))


def launch_of(
    spec: VllmSpec, model: Model, checkpoint: Checkpoint | None, version: Release, gpu: Gpu | None
) -> Launch:
    given = _arguments(spec, model, version)
    allows = {**os.environ, **spec.env}.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN") in ("1", "true")
    known = subject.of(checkpoint, given) if checkpoint else None
    return Launch(given, known, gpu or GPUS[DEFAULT_GPU], bool(gpu), spec.mode == "sweep", allows)


def _arguments(spec: VllmSpec, model: Model, version: Release) -> Arguments:
    words = tuple(words_of(spec, model))
    if spec.mode == "sweep":
        given = arguments.parse(words, version, "throughput")
        return replace(given, faults=[]) if spec.sweep.script else given  # it has its own parser
    given = arguments.parse(words, version, "serve")
    if "config" not in given.values:
        return given
    try:
        path = typed_path(given.get("config", ""), launching.working_folder(spec))
        whole = arguments.parse((*config_file.words_in(path), *words), version, "serve")
    except UserError as error:
        fault = Fault("warning", "config-file", f"--config is not checked: {error}", ("config",))
        return replace(given, faults=[*given.faults, fault], unknown=["--config"])
    in_the_file = [
        Fault(fault.severity, fault.rule, f"{path}: {fault.message}", ("config",))
        for fault in whole.faults
        if fault not in given.faults
    ]
    return replace(whole, faults=[*in_the_file, *given.faults])
