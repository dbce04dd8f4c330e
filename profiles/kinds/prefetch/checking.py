"""What can be said of a prefetch profile: at every edit, and before a launch."""

import os
from collections.abc import Iterator

from engines import weights
from engines.errors import UserError
from engines.files import why_missing
from engines.findings import Finding
from engines.prefetch import architecture, requirements
from engines.prefetch.settings import Sizes
from profiles.core import launching
from profiles.core.hooks import LaunchSummary
from profiles.kinds.prefetch import planning
from profiles.kinds.prefetch.spec import PrefetchSpec

_MODEL, _CACHE = "prefetch.model", "prefetch.cache"


def check(spec: PrefetchSpec) -> list[Finding]:
    findings = [*launching.check(spec, {}), *_without_effect(spec)]
    if spec.script:
        return findings
    table, shape = spec.prefetch, spec.shape
    if table.page_cache == "keep":
        message = "with the page cache in use, reads after the first do not measure the disk"
        findings.append(Finding("warning", "warm-cache", message, ("prefetch.page_cache",)))
    if table.model:
        return findings
    if shape.top_k > shape.experts:
        message = f"top_k {shape.top_k} is more than the {shape.experts} experts"
        fix = {"generate.top_k": str(shape.experts)}
        findings.append(Finding("error", "top-k", message, (*fix, "generate.experts"), {**fix}))
    return [*findings, *_sizes(spec, shape.sizes)]


def preflight(spec: PrefetchSpec) -> list[Finding]:
    return launching.preflight(spec) or [*_files(spec), *_interpreter(spec)]


def describe(spec: PrefetchSpec) -> LaunchSummary:
    words = spec.extra_args if spec.script else planning.worker_words(spec)
    return LaunchSummary(1, spec.script or None, words, summary(spec), [*_files(spec)])


def summary(spec: PrefetchSpec) -> str:
    if spec.script:
        return "your own script"
    shape, count = spec.shape, len(spec.points)
    size = f"{shape.layers} x {shape.experts} generated experts, {shape.bytes / 2**20:,.0f} MiB"
    return (
        f"up to {spec.prefetch.steps:,} tokens" if spec.prefetch.model else size
    ) + f", at {count} points" * (count > 1)


def _sizes(spec: PrefetchSpec, sizes: Sizes) -> Iterator[Finding]:
    table, tightest = spec.prefetch, min(spec.points, key=lambda point: point.cache or 0)
    try:
        cache = tightest.budget(sizes).cache
    except UserError as error:
        needed = tightest.least_cache(sizes)
        if table.cache and min(table.cache) < needed:
            fix = ",".join(dict.fromkeys(str(max(size, needed)) for size in table.cache))
            yield Finding("error", "small-cache", str(error), (_CACHE,), {_CACHE: fix})
        else:
            yield Finding("error", "small-cache", str(error), ("prefetch.memory_gib",))
    else:
        if cache >= sizes.count and (table.cache or table.memory_gib):
            message = f"the cache holds all {sizes.count} experts, so soon nothing is read"
            yield Finding("warning", "all-cached", message, (_CACHE, "prefetch.memory_gib"))
    if table.width and max(table.width) < sizes.top_k and table.predictor == "gate":
        message = (
            f"width {max(table.width)} cannot cover the {sizes.top_k} experts that a token uses"
        )
        yield Finding(
            "warning", "narrow", message, ("prefetch.width",), {"prefetch.width": str(sizes.top_k)}
        )


def _without_effect(spec: PrefetchSpec) -> Iterator[Finding]:
    def given(table: str) -> list[str]:
        return [f"{table}.{name}" for name in sorted(getattr(spec, table).model_fields_set)]

    several = ("launch.nodes", "launch.procs_per_node", "launch.launcher")
    unused = dict.fromkeys((key for key in given("launch") if key in several), "on one process")
    if spec.script:
        unused |= dict.fromkeys([*given("prefetch"), *given("generate")], "on your own script")
    elif spec.prefetch.model:
        unused |= dict.fromkeys(given("generate"), f"once {_MODEL} is set")
    elif "prompt" in spec.prefetch.model_fields_set:
        unused["prefetch.prompt"] = f"until {_MODEL} is set"
    if spec.extra_args and not spec.script:
        unused["extra_args"] = "without a script"
    for why in dict.fromkeys(unused.values()):
        keys = tuple(key for key, reason in unused.items() if reason == why)
        message = f"{', '.join(keys)} {'have' if keys[1:] else 'has'} no effect {why}"
        yield Finding("warning", "no-effect", message, keys)


def _files(spec: PrefetchSpec) -> Iterator[Finding]:
    role, key = ("script", "script") if spec.script else ("model", _MODEL)
    word = launching.with_home(spec.script or spec.prefetch.model or "")
    if not word or not isinstance(word, str):
        return
    cwd = launching.working_folder(spec)
    path = cwd / word if spec.script else weights.at_hand(word, cwd, os.environ)
    if path is None:  # the job will download it
        return
    if cause := why_missing(path):
        yield launching.missing(spec, f"the {role} {path} {cause}", key)
    elif not spec.script:
        try:
            config = architecture.config_of(path)
            if (sizes := architecture.sizes(config)) and spec.prefetch.steps:
                yield from _sizes(spec, sizes)
        except UserError as error:
            yield Finding("error", "model", str(error), (key,))


def _interpreter(spec: PrefetchSpec) -> list[Finding]:
    python = launching.python_of(spec)
    return launching.unfit_python(spec, python, requirements.NEEDED, requirements.remedy())
