"""What can be said of a vLLM profile at every edit."""

import math
from collections.abc import Iterator

from engines.findings import Finding, Fix, Severity
from engines.serving import verdict
from engines.serving.deployment import LENGTH
from engines.serving.rules import Launch
from engines.serving.subject import CHANGE_THE_CONFIG
from engines.vllm import arguments
from engines.vllm.model_list import COLUMNS
from engines.vllm.models import Model
from engines.vllm.release import Release
from profiles.core import launching
from profiles.kinds.vllm import judging, placing, setting_checks
from profiles.kinds.vllm.spec import VllmSpec

_LISTS = ("batches", "prompts", "completions")
_ON_RAY = ("distributed-executor-backend", "data-parallel-backend")


def check(spec: VllmSpec) -> list[Finding]:
    findings = [*launching.check(spec, {}), *setting_checks.check(spec), *_repeats(spec)]
    if not spec.models:
        message = f"there is no model: import a list, or add a line as {COLUMNS}"
        findings.append(Finding("error", "no-models", message))
    release, gpu = judging.release_of(spec), judging.known_gpu(spec)
    for key, model in spec.active.items():
        about, checkpoint = About(key, model), judging.checkpoint_of(spec, model)
        launch = judging.launch_of(spec, model, checkpoint, release, gpu)
        findings += [*_devices(spec, about, launch), *of_launch(spec, about, launch)]
        if spec.mode != "serve":
            findings += _points(spec, about, launch)
    findings += _client(spec, release) if spec.mode == "load" else ()
    return [*dict.fromkeys(findings)]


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


def of_launch(spec: VllmSpec, about: About, launch: Launch) -> Iterator[Finding]:
    """What would end vLLM at start-up."""
    given = launch.arguments
    limit = min((count for _, count in placing.requested(spec) if count), default=math.inf)
    lengths = about.model.lengths(paired=spec.is_paired) if spec.mode != "serve" else []
    for fault in verdict.judge(launch, limit, max(map(sum, lengths), default=0)):
        keys = tuple({placing.key_of(spec, about.key, given, flag): 0 for flag in fault.flags})
        fix: Fix = {}
        for change in fault.fixes:
            after = Launch(given.changed(change), None, launch.gpu)
            grows = after.local_gpus > launch.local_gpus
            more = placing.room_for(spec, after.local_gpus, after.deployment.dp) if grows else {}
            if more is not None and (own := placing.fix_of(spec, about.key, given, change)):
                fix = {**own, **more}
        is_of_all = keys and not any(key.startswith("model.") for key in keys)
        is_of_all = is_of_all and any(f[:4] == fault[:4] for f in given.faults)
        message = fault.message if is_of_all else f"{about.model.name}: {fault.message}"
        yield Finding(fault.severity, fault.rule, message, keys, fix)


def _client(spec: VllmSpec, release: Release) -> Iterator[Finding]:
    for fault in arguments.parse(tuple(spec.load.flags), release, "load").faults:
        yield Finding(fault.severity, fault.rule, f"bench serve: {fault.message}", ("load.flags",))
    for model in spec.active.values():
        if "ssl-certfile" in spec.options_of(model) or "uds" in spec.options_of(model):
            message = "a load test speaks plain HTTP to a port: leave out --ssl-* and --uds"
            yield Finding("error", "load-address", message, ("mode",))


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


def _points(spec: VllmSpec, about: About, launch: Launch) -> Iterator[Finding]:
    model, given = about.model, launch.arguments
    if unset := [name for name in _LISTS if not getattr(model, name)]:
        yield about("error", "no-points", f"set {' and '.join(unset)}, as in 8,32", *unset)
        return
    if spec.is_paired and not model.can_be_paired:
        counts = f"{len(model.prompts)} prompts with {len(model.completions)} completions"
        yield about("error", "pairs", f"sweep.lengths cannot pair {counts}", *_LISTS[1:])
    prompt, completion = max(model.lengths(paired=spec.is_paired), key=sum)
    longest = launch.subject.longest if launch.subject else None
    limit, what, needed = max(0, given.get(LENGTH, 0)), "max_model_len", prompt + completion
    if LENGTH not in given.values and CHANGE_THE_CONFIG.isdisjoint(given.values):
        limit, what = longest, "the model's longest"
    if limit and needed > limit:
        message = f"prompt {prompt} + completion {completion} is above {what} {limit}"
        can_grow = needed <= (longest or needed)
        fix = {"max_model_len": needed} if can_grow else {}
        yield about("error", "too-long", message, "max_model_len", *_LISTS[1:], **fix)


def _devices(spec: VllmSpec, about: About, launch: Launch) -> Iterator[Finding]:
    model, needed = about.model, launch.local_gpus
    if "ray" in map(launch.arguments.get, _ON_RAY):
        return  # its workers may be on other machines
    wants = f"tp {model.tp} needs" if needed == model.tp else "tp x PP x DP needs"
    for key, count in placing.requested(spec):
        if count < needed:
            message = f"{model.name}: {wants} {needed} devices, and {key} gives {count}"
            # An empty list hides the GPUs from a build for CPUs.
            severity: Severity = "error" if count else "warning"
            fix = placing.room_for(spec, needed, launch.deployment.dp) or {}
            yield Finding(severity, "too-few-gpus", message, (f"{about.key}.tp", key), fix)
            return
