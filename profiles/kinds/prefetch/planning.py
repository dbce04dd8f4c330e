"""The job that a prefetch profile stands for."""

from collections.abc import Mapping
from dataclasses import replace

from engines import home
from engines.jobs import sweep
from engines.jobs.plan import JobPlan
from engines.jobs.sweep import Sweep, SweepStep
from engines.jobs.words import Expand, Word
from engines.prefetch import log_lines
from engines.prefetch.settings import Settings
from profiles.core import launching
from profiles.kinds.prefetch.spec import PrefetchSpec

_MODULE = "engines.prefetch.workload.main"


def plan(spec: PrefetchSpec) -> JobPlan:
    if spec.script:
        script = launching.with_home(spec.script)
        base = _base(spec, [launching.python_of(spec), script, *spec.extra_args])
        return replace(base, code=base.cwd / script if isinstance(script, str) else None)
    program = [launching.python_of(spec), "-P", str(launching.WORKER), _MODULE]
    base = launching.of_our_worker(_base(spec, [*program, *worker_words(spec)]))
    if not spec.swept:
        return base
    steps = [_step(point, spec.swept) for point in spec.points]
    folder = launching.with_home(spec.sweep.results or "results")
    made = Sweep(folder, steps, log_lines.REPEATED, spec.sweep.resume, [("measure", base.steps[0])])
    return sweep.planned(base, made)


def blobs_of(spec: PrefetchSpec) -> Word:
    return launching.with_home(spec.prefetch.blobs or str(home.scratch_folder() / "blobs"))


def worker_words(spec: PrefetchSpec) -> list[Word]:
    """Those that all points have."""
    model, first = spec.prefetch.model, spec.points[0]
    shared = {k: v for k, v in vars(first).items() if k not in spec.swept and v is not None}
    prompt = [f"--prompt={shared.pop('prompt')}"]  # which may look like a flag
    source = {"model": launching.with_home(model)} if model else vars(spec.shape)
    words = _flags({**source, "blobs": blobs_of(spec), **shared})
    return [*words, *(prompt + ["--copy"] * bool(spec.prefetch.blobs)) * bool(model)]


def _base(spec: PrefetchSpec, command: list[Word]) -> JobPlan:
    return launching.plan(spec, command, wants_gpus=False)


def _step(point: Settings, swept: list[str]) -> SweepStep:
    values = {name: getattr(point, name) for name in swept}
    label = " ".join(f"{name}={value}" for name, value in values.items())
    stem = label.replace("=", "").replace(" ", "_")
    flags = _flags({**values, "trace": Expand(f"$sweep_folder/{stem}.jsonl")})
    return SweepStep(label, f"{stem}.log", ("measure", *flags))


def _flags(values: Mapping[str, Word | float]) -> list[Word]:
    words: list[Word] = []
    for name, value in values.items():
        word = str(value) if isinstance(value, int | float) else value
        is_like_a_flag = isinstance(word, str) and word.startswith("-")  # only a path can be
        words += [f"--{name.replace('_', '-')}", f"./{word}" if is_like_a_flag else word]
    return words
