"""`moetui estimate`, `search` and `calibrate`."""

import math
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from engines.errors import UserError
from engines.jobs.words import Expand
from engines.megatron import parameters
from engines.planning import tokens
from engines.simulator import bottleneck
from engines.simulator.admission import Rejected
from engines.simulator.estimate import GIB, Estimate
from engines.simulator.features import Constraints
from engines.simulator.memory import Memory
from engines.simulator.search import Outcome
from engines.simulator.space import Layout, Progress
from profiles.core.profile import Profile
from profiles.core.registry import SIMULATION, VLLM
from profiles.document import store
from profiles.estimating import applying, cases, search_options
from profiles.estimating.cases import Case, Forecast
from profiles.estimating.serving.files import is_a_model, is_vllms
from tui_app import forecast_words as words
from tui_app.cli import output
from tui_app.cli.arguments.shared import variables_of

_OF_TRAFFIC = ("input_len", "output_len", "concurrency", "ttft_ms", "tpot_ms")
_NO_FIGURES = "step_s tokens_per_s mfu fits params_total params_active stages".split()


def estimate(args: Namespace) -> int:
    if _is_for_vllm(args, args.files):
        from tui_app.cli import serving

        return serving.estimate(args)
    variables = variables_of(args.var)
    found: list[tuple[str, Case, Forecast | Rejected]] = []
    for file in args.files:
        file, published = cases.located(file)
        for where, profile in cases.profiles_in(file, args.set, args.unset, variables):
            case = cases.of(profile, args.gpu, args.calibration).with_published(published)
            try:
                with placed(where, profile):
                    found.append((where, case, case.forecast()))
            except Rejected as refusal:
                found.append((where, case, refusal))
    if args.json:
        output.as_json([{"name": c.profile.name, "where": w, **_either(c, f)} for w, c, f in found])
    for number, (where, case, forecast) in enumerate(found):
        mask = case.profile.masker()
        if isinstance(forecast, Rejected):
            for finding in forecast.findings:
                output.complain(mask(f"{where}: {finding.message}"))
        elif not args.json:
            _print("\n" * bool(number) + where, case, forecast)
    return output.FAILED if any(isinstance(each, Rejected) for *_, each in found) else output.FINE


class Request(NamedTuple):
    """Of a search."""

    where: str
    case: Case
    gpus: int
    constraints: Constraints


def request_of(args: Namespace, also_pinned: Sequence[str] = ()) -> Request:
    file, published = cases.located(args.file)
    launches = cases.profiles_in(file, args.set, args.unset, variables_of(args.var))
    if not 1 <= args.launch <= len(launches):
        raise UserError(f"--launch {args.launch}: {args.file} has {len(launches)}")
    where, profile = launches[args.launch - 1]
    if len(launches) > 1:
        output.complain(
            f"searching launch {args.launch} of {len(launches)}; --launch picks another"
        )
    profile, pins = search_options.pinned(profile, args.pin)
    case = cases.of(profile, args.gpu, args.calibration).with_published(published)
    if args.tokens:
        case = replace(case, scenario=replace(case.scenario, tokens=tokens.parse(args.tokens)))
    gpus = next((n for n in (args.gpus, args.max_gpus) if n is not None), case.launch.world_size)
    if gpus is None:
        raise UserError(f"{where} does not say how many GPUs it has: give --gpus")
    is_bound = args.max_gpus is not None
    constraints = search_options.constraints(
        case, [*pins, *also_pinned], allows_fp8=args.fp8, is_upper_bound=is_bound
    )
    return Request(where, case, gpus, constraints)


def searched(request: Request) -> Outcome | None:
    """None, once it has said why no layout could do."""
    where, case, gpus, constraints = request
    try:
        with placed(where, case.profile), _progress_line() as progress:
            return case.search(gpus, progress, constraints)
    except Rejected as refusal:
        for finding in refusal.findings:
            output.complain(
                case.profile.masker()(f"{where}: whatever the layout, {finding.message}")
            )
        return None


def search(args: Namespace) -> int:
    if _is_for_vllm(args, [args.file]):
        from tui_app.cli import serving

        return serving.search(args)
    request = request_of(args)
    case, outcome = request.case, searched(request)
    best = outcome.best if outcome else []
    for note in case.notes:
        output.complain(case.profile.masker()(f"note: {note}"))
    if args.json:
        output.as_json([figures(case, each.estimate) | _launch(case, each) for each in best])
    elif outcome and best:
        output.table(words.layout_table(outcome))
        output.say(f"\nFor the first, on {best[0].estimate.run.ranks} x {case.scenario.gpu.name}:")
        output.say(f"  {_sets(case, best[0])}")
    if outcome and not best:
        (output.complain if args.json else output.say)(words.no_fit(outcome))
    return output.FINE if outcome else output.FAILED


def calibrate(args: Namespace) -> int:
    from profiles.core import outputs
    from profiles.estimating import measuring

    if args.step_s:
        variables = variables_of(args.var)
        launches = [
            x for f in args.jobs for x in cases.profiles_in(f, args.set, args.unset, variables)
        ]
        if len(launches) != len(args.step_s):
            raise UserError(f"give --step-s once for each launch: there are {len(launches)}")
        if not all(0 < seconds < math.inf for seconds in args.step_s):
            raise UserError("--step-s must be above 0")
        timed = zip(launches, args.step_s, strict=True)
        runs = [measuring.Measured(*x, s, is_certain=args.force) for x, s in timed]
    else:
        jobs = [*map(outputs.find_job, args.jobs)]
        if any(job.record and job.record.kind == VLLM.name for job in jobs):
            from tui_app.cli import serving

            return serving.calibrate(args, jobs)
        logged = map(measuring.of_job, jobs)
        runs = [
            measuring.Measured(run.name, run.profile.overridden(args.set, args.unset), run.step_s)
            for run in logged
        ]
    stored, path = measuring.calibrate(runs, args.gpu, args.name, may_replace=args.replace)
    if args.json:
        output.as_json({"name": path.stem, "path": str(path), **stored.model_dump(mode="json")})
        return output.FINE
    rows = [
        [run.name, *(f"{words.seconds(s)} s" for s in (run.measured_s, run.before_s, run.after_s))]
        for run in stored.runs
    ]
    output.table([["Run", "Measured", "Predicted", "Calibrated"], *rows])
    output.say(
        f"\nOn {stored.gpu}, kernels take {stored.kernels:.2f}x, the network {stored.network:.2f}x "
        f"and the host {stored.host:.2f}x.\nWrote {path}"
    )
    return output.FINE


@contextmanager
def placed(where: str, profile: Profile) -> Iterator[None]:
    try:
        yield
    except Rejected:
        raise
    except UserError as error:
        raise UserError(profile.masker()(f"{where}: {error}")) from None


def _is_for_vllm(args: Namespace, files: list[str]) -> bool:
    if any(map(is_vllms, files)):
        return True
    if any(getattr(args, name, None) is not None for name in _OF_TRAFFIC):
        if all(map(is_a_model, files)):
            return True
        path = store.find(next(each for each in files if not is_a_model(each)))
        raise UserError(
            f"{path.name} is a training run, and lengths, concurrency and latency limits are for "
            "vLLM. Give a `vllm serve` script, a vLLM profile, or a model's folder or name"
        )
    return False


@contextmanager
def _progress_line() -> Iterator[Progress]:
    shown = ""

    def show(done: float) -> None:
        nonlocal shown
        if sys.stderr.isatty() and (text := f"Searching: {done:.0%}") != shown:
            print(f"\r{(shown := text)}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print(f"\r{' ' * len(shown)}\r" * bool(shown), end="", file=sys.stderr, flush=True)


def _either(case: Case, forecast: Forecast | Rejected) -> dict[str, object]:
    mask = case.profile.masker()
    if isinstance(forecast, Rejected):
        return {
            **dict.fromkeys(_NO_FIGURES),
            "errors": [mask(f.message) for f in forecast.findings],
        }
    return {**figures(case, forecast.estimate), "notes": [*map(mask, forecast.notes)]}


def figures(case: Case, found: Estimate) -> dict[str, object]:
    def stage(memory: Memory) -> dict[str, float]:
        parts = {f"{name}_gib": size / GIB for name, size in memory._asdict().items()}
        return {"peak_gib": memory.peak / GIB, **parts}

    total, active = case.parameters(found.run)
    return {
        "gpu": found.scenario.gpu.name,
        "calibration": case.calibration,
        "world_size": found.run.ranks,
        "dp": found.run.dp,
        "step_s": found.step_s,
        "step_range_s": [*found.step_range_s],
        "tokens_per_s": found.tokens_per_s,
        "mfu": found.mfu,
        "tokens": found.token_budget,
        "days": found.days,
        "days_range": found.days_range and [*found.days_range],
        "gpu_hours": found.gpu_hours,
        "fits": found.fits,
        "usable_gib": found.scenario.usable_bytes / GIB,
        "reserve_gib": found.scenario.gpu.memory_gib - found.scenario.usable_bytes / GIB,
        "params_total": total,
        "params_active": active,
        "params_trained": parameters.total(found.run),
        "bottleneck": bottleneck.describe(found),
        "time_s": found.times._asdict(),
        "stages": [*map(stage, found.stages)],
    }


def _launch(case: Case, layout: Layout) -> dict[str, object]:
    mask, given = case.profile.masker(), case.words_with(layout.fix)
    return {"args": [mask(w.template if isinstance(w, Expand) else w) for w in given]}


def _sets(case: Case, layout: Layout) -> str:
    if case.profile.kind is SIMULATION:  # which has no keys for these
        return shlex.join(map(str, case.words_with(layout.fix)))
    options = (
        ["--unset", key]
        if value is None
        else ["--set", f"{key}={'true' if value is True else value}"]
        for key, value in applying.changes(case, layout).items()
    )
    return " \\\n  ".join(map(shlex.join, options)) or "no flag changes"


def _print(where: str, case: Case, forecast: Forecast) -> None:
    found, mask = forecast.estimate, case.profile.masker()
    parts = sorted(found.times._asdict().items(), key=lambda part: -part[1])
    shares = ((bottleneck.LABELS[name], seconds / found.step_s) for name, seconds in parts)
    calibrated = f", calibrated by {case.calibration}" * bool(case.calibration)
    lines = [
        f"{where}: {words.layout(found.run)}; {words.model(found.run, case.parameters(found.run))}",
        f"{words.fit(found)}, of {found.scenario.gpu.memory_gib:g}",
        ", ".join([words.step(found), *words.timing(found)]) + calibrated,
        words.budget(found) + words.pauses(found),
        ", ".join(f"{label} {share:.0%}" for label, share in shares if share >= 0.005),
        bottleneck.describe(found),
        *(f"note: {note}" for note in forecast.notes),
    ]
    output.say(mask("\n  ".join(lines)) + "\n")
    rows = [[str(n), *map(words.gib, (each.peak, *each))] for n, each in enumerate(found.stages)]
    output.table([["PP rank", "Peak GiB", *map(str.capitalize, Memory._fields)], *rows])
