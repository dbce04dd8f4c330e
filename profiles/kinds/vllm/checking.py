"""What can be said of a vLLM profile at every edit."""

import os
from collections.abc import Iterator

from engines.findings import Finding, Fix, Severity
from engines.models import checkpoints
from engines.models.checkpoints import Checkpoint
from engines.shell.slurm import gpus_per_node
from engines.vllm.model_list import COLUMNS
from engines.vllm.models import Model
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.core.under_slurm import DEVICE_LISTS
from profiles.document.values import as_text
from profiles.kinds.vllm import settings
from profiles.kinds.vllm.spec import VllmSpec

_LISTS = ("batches", "prompts", "completions")
_CHANGE_THE_CONFIG = {"hf-overrides", "hf-config-path", "rope-scaling"}


def check(spec: VllmSpec) -> list[Finding]:
    findings = [*launching.check(spec, {}), *settings.check(spec), *_repeats(spec)]
    if not spec.models:
        message = f"there is no model: import a list, or add a line as {COLUMNS}"
        findings.append(Finding("error", "no-models", message))
    for key, model in spec.active.items():
        about = About(key, model)
        findings += _devices(spec, about)
        if checkpoint := checkpoint_of(spec, model):
            findings += _shape(spec, about, checkpoint)
        if spec.mode == "sweep":
            findings += _points(spec, about, checkpoint)
    return findings


class About:
    """Makes findings about one model."""

    def __init__(self, key: str, model: Model) -> None:
        self.key, self.model = key, model

    def __call__(
        self, severity: Severity, rule: str, message: str, *fields: str, **fix: int
    ) -> Finding:
        keys = tuple(field if "." in field else f"{self.key}.{field}" for field in fields)
        changes: Fix = {f"{self.key}.{field}": str(value) for field, value in fix.items()}
        return Finding(severity, rule, f"{self.model.name}: {message}", keys, changes)


def checkpoint_of(spec: VllmSpec, model: Model) -> Checkpoint | None:
    if not isinstance(model.path, str):
        return None
    env = {**os.environ, **{name: v for name, v in spec.env.items() if isinstance(v, str)}}
    return checkpoints.find(model.path, launching.working_folder(spec), env)


def _repeats(spec: VllmSpec) -> Iterator[Finding]:
    """Two models may share their result files, as long as their points can be told apart."""
    seen: dict[str, tuple[str, set[object]]] = {}
    for key, model in spec.active.items():
        about, points = About(key, model), set(model.points(paired=spec.is_paired))
        first, earlier = seen.setdefault(model.stem, (key, set()))
        same = f"{first} has the same name and tp"
        if first != key and spec.sweep.takes_lists:
            yield about("error", "same-name", f"{same}, and would lose its result file", "name")
        elif earlier & points:
            yield about("warning", "same-name", f"{same}, so their results look alike", "name")
        earlier |= points


def _points(spec: VllmSpec, about: About, checkpoint: Checkpoint | None) -> Iterator[Finding]:
    model = about.model
    if unset := [name for name in _LISTS if not getattr(model, name)]:
        yield about("error", "no-points", f"set {' and '.join(unset)}, as in 8,32", *unset)
        return
    if spec.is_paired and not model.can_be_paired:
        counts = f"{len(model.prompts)} prompts with {len(model.completions)} completions"
        yield about("error", "pairs", f"sweep.lengths cannot pair {counts}", *_LISTS[1:])
    prompt, completion = max(model.lengths(paired=spec.is_paired), key=sum)
    limit, needed = model.max_model_len, prompt + completion
    what = "max_model_len"
    if "max-model-len" in (options := spec.options_of(model)):
        limit = spec.count_of(model, "max-model-len")
        limit = limit if limit > 1 else None
    elif checkpoint and _CHANGE_THE_CONFIG.isdisjoint(options):
        limit, what = checkpoint.max_length, "the model's longest"
    if limit and needed > limit:
        message = f"prompt {prompt} + completion {completion} is above {what} {limit}"
        can_grow = needed <= ((checkpoint and checkpoint.max_length) or needed)
        fix = {"max_model_len": needed} if can_grow else {}
        yield about("error", "too-long", message, "max_model_len", *_LISTS[1:], **fix)


def _shape(spec: VllmSpec, about: About, checkpoint: Checkpoint) -> Iterator[Finding]:
    model, heads, kv_heads = about.model, checkpoint.heads, checkpoint.kv_heads
    is_changed = not _CHANGE_THE_CONFIG.isdisjoint(spec.options_of(model))
    severity: Severity = "warning" if is_changed else "error"

    def splits_kv(tp: int) -> bool:
        return not kv_heads or kv_heads % tp == 0 or tp % kv_heads == 0

    if heads and (heads % model.tp or not splits_kv(model.tp)):
        sizes = range(1, min(model.tp, heads, 4096) + 1)
        fitting = max(tp for tp in sizes if heads % tp == 0 and splits_kv(tp))
        message = f"its {heads} attention heads are not divisible by tp {model.tp}"
        if heads % model.tp == 0:
            message = f"neither of its {kv_heads} KV heads and tp {model.tp} divides the other"
        yield about(severity, "heads", message, "tp", tp=fitting)
    longest, asked = checkpoint.max_length, model.max_model_len
    is_allowed = {**os.environ, **spec.env}.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN") in ("1", "true")
    if longest and asked and asked > longest and not is_allowed:
        message = f"max_model_len {asked} is above the {longest} that its config.json allows"
        yield about(severity, "max-model-len", message, "max_model_len", max_model_len=longest)


def _devices(spec: VllmSpec, about: About) -> Iterator[Finding]:
    model, needed = about.model, spec.devices_of(about.model)
    if spec.options_of(model).get("distributed-executor-backend") == ("ray",):
        return  # its workers may be on other machines
    wants = f"tp {model.tp} needs" if needed == model.tp else "tp x PP x DP needs"
    for key, count in _requested(spec):
        if count < needed:
            message = f"{wants} {needed} devices, and {key} gives {count}"
            # An empty list hides the GPUs from a build for CPUs.
            yield about("error" if count else "warning", "too-few-gpus", message, "tp", key)
            return


def _requested(spec: VllmSpec) -> Iterator[tuple[str, int]]:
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
