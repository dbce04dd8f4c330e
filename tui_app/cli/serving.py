"""`moetui estimate`, `search` and `calibrate`, for vLLM."""

import math
import shlex
from argparse import Namespace
from collections.abc import Sequence

from engines.errors import UserError
from engines.jobs.job import Job
from engines.serving.estimate import Estimate
from engines.serving.memory import GIB
from engines.serving.search import Layout, Limits
from engines.serving.traffic import Latency, Traffic
from profiles.core.profile import Profile
from profiles.core.registry import VLLM
from profiles.document.values import as_text
from profiles.estimating.cases import profiles_in
from profiles.estimating.serving import cases, load_tests
from profiles.estimating.serving.cases import Case, Refused
from profiles.estimating.serving.files import is_a_model
from tui_app import serving_words as words
from tui_app.cli import output
from tui_app.cli.arguments.shared import variables_of

_OF_MEMORY = "weights_gib kv_gib kv_tokens max_concurrency".split()
_OF_SPEED = "ttft_ms tpot_ms output_tokens_per_s".split()
_OF_TRAINING = ("pin", "tokens", "fp8", "max_gpus")
_MOST_SHOWN = 12


def estimate(args: Namespace) -> int:
    launches = [launch for file in args.files for launch in _launches(args, file)]
    every = [(w, case) for w, profile in launches for case in _cases(args, w, profile)]
    reports, texts, status = [], [], output.FINE
    for where, case in every:
        mask = case.profile.masker()
        head = {"name": case.profile.name, "where": where, "model": case.model.name}
        try:
            figures, lines = _estimated(args, case)
        except Refused as refusal:
            output.complain(mask(f"{where}: {refusal}"))
            unknown = dict.fromkeys([*_OF_MEMORY, "fits", *_OF_SPEED])
            reports.append({**head, **unknown, "errors": [mask(str(refusal))]})
            status = output.FAILED
            continue
        reports.append({**head, **figures, "notes": [*map(mask, case.notes)]})
        lines += [f"note: {note}" for note in case.notes]
        texts.append(mask("\n  ".join([f"{where}: {case.model.name}", *lines])))
    if args.json:
        output.as_json(reports)
    elif texts:
        output.say("\n\n".join(texts))
    return status


def search(args: Namespace) -> int:
    every = [case for launch in _launches(args, args.file) for case in _cases(args, *launch)]
    if not 1 <= args.launch <= len(every):
        raise UserError(f"--launch {args.launch}: {args.file} has {len(every)}")
    case = every[args.launch - 1]
    if len(every) > 1:
        output.complain(f"searching for {case.model.name}, of {len(every)}; --launch picks another")
    for name in _OF_TRAINING:
        if getattr(args, name, None):
            raise UserError(f"--{name.replace('_', '-')} is for training, and not for vLLM")
    if not (traffic := case.traffic(args.input_len, args.output_len, args.concurrency)):
        raise UserError("give the traffic's lengths, with --input-len and --output-len")
    if not all(0 < ms < math.inf for ms in (args.ttft_ms, args.tpot_ms) if ms is not None):
        raise UserError("--ttft-ms and --tpot-ms must be above 0")
    limits = Limits(args.ttft_ms or case.limits.ttft_ms, args.tpot_ms or case.limits.tpot_ms)
    gpus = case.launch.deployment.gpus if args.gpus is None else args.gpus
    outcome = case.search(gpus, traffic._replace(concurrency=args.concurrency or 0), limits)
    best = outcome.best
    if args.json:
        output.as_json([_of_layout(case, layout) for layout in best])
    elif best:
        output.table([words.LAYOUT_HEADINGS, *map(words.layout_cells, best[:_MOST_SHOWN])])
        output.say(f"\nFor the first, on {gpus} x {case.launch.gpu.name}:")
        output.say(f"  {shlex.join(_args(case, best[0]))}")
        for line in words.speed(*best[0][1:])[1:]:
            output.say(f"  {line}")
    notes = [case.profile.masker()(f"note: {note}") for note in case.lasting_notes]
    for line in [*words.remarks(outcome, gpus, limits), *notes]:
        (output.complain if args.json else output.say)(line)
    return output.FINE if best else output.FAILED


def calibrate(args: Namespace, jobs: Sequence[Job]) -> int:
    stored, path = load_tests.calibrate(jobs, args.gpu, args.name, may_replace=args.replace)
    if args.json:
        output.as_json({"name": path.stem, "path": str(path), **stored.model_dump(mode="json")})
    else:
        output.say(
            f"Against the estimate for {stored.gpu}, fixed costs take {stored.fixed:.2f}x as long, "
            f"reading memory {stored.memory:.2f}x and arithmetic {stored.compute:.2f}x.\n"
            f"Over {stored.points} points the median error goes from {stored.error_before:.0%} "
            f"to {stored.error_after:.0%}.\nWrote {path}; --calibration {path.stem} applies it."
        )
    return output.FINE


def _launches(args: Namespace, file: str) -> list[tuple[str, Profile]]:
    if is_a_model(file):
        return [(file, cases.server_of(file).overridden(args.set, args.unset))]
    launches = profiles_in(file, args.set, args.unset, variables_of(args.var))
    if any(profile.kind is not VLLM for _, profile in launches):
        raise UserError(f"{file} is not vLLM's: estimate training in a command of its own")
    return launches


def _cases(args: Namespace, where: str, profile: Profile) -> list[Case]:
    try:
        return cases.of(profile, args.gpu, args.calibration)
    except UserError as error:
        raise UserError(profile.masker()(f"{where}: {error}")) from None


def _estimated(args: Namespace, case: Case) -> tuple[dict[str, object], list[str]]:
    found, traffic = case.estimate, case.traffic(args.input_len, args.output_len, args.concurrency)
    figures = _of_memory(case, found) | dict.fromkeys(_OF_SPEED if traffic else ())
    lines = [words.fit(found), words.sizes(found), *[words.capacity(found)] * found.memory.fits]
    if traffic and found.room(*traffic[:2]) >= 1:
        traffic = traffic._replace(concurrency=traffic.concurrency or 1)
        latency = found.latency(traffic)
        figures |= _of_speed(found, traffic, latency)
        lines += words.speed(found, traffic, latency)
    return figures, lines


def _of_memory(case: Case, found: Estimate) -> dict[str, object]:
    memory, sizes = found.memory, found.deployment
    return {
        "gpu": found.gpu.name,
        "vllm_version": ".".join(map(str, sizes.version)),
        "calibration": case.calibration,
        "world_size": sizes.gpus,
        "tp": sizes.tp,
        "pp": sizes.pp,
        "dp": sizes.dp,
        "ep": sizes.has_ep,
        "fits": memory.fits,
        "usable_gib": memory.usable / GIB,
        "weights_gib": memory.weights / GIB,
        "kv_gib": memory.cache / GIB,
        "overhead_gib": memory.overhead / GIB,
        "kv_tokens": memory.tokens,
        "max_model_len": sizes.max_length,
        "max_concurrency": memory.max_concurrency,
    }


def _of_speed(found: Estimate, traffic: Traffic, latency: Latency) -> dict[str, object]:
    (first, each), rate = found.ranges(latency), latency.output_tokens_per_s
    return {
        **traffic._asdict(),
        "ttft_ms": latency.ttft_s * 1000,
        "ttft_range_ms": [seconds * 1000 for seconds in first],
        "tpot_ms": latency.tpot_s * 1000,
        "tpot_range_ms": [seconds * 1000 for seconds in each],
        "output_tokens_per_s": rate,
        "output_tokens_per_s_per_gpu": rate / found.deployment.gpus,
        "bottleneck": found.bottleneck(traffic, latency),
        "time_ms": {name: s * 1000 for name, s in latency.parts._asdict().items()},
    }


def _of_layout(case: Case, layout: Layout) -> dict[str, object]:
    speed = _of_speed(layout.estimate, layout.traffic, layout.latency)
    return _of_memory(case, layout.estimate) | speed | {"args": _args(case, layout)}


def _args(case: Case, layout: Layout) -> list[str]:
    return [*map(case.profile.masker(), map(as_text, case.words_with(layout)))]
