"""Where the release matters: on an upgrade, and where it had to be assumed."""

from contextlib import suppress
from functools import lru_cache

from engines.megatron import releases, version
from engines.megatron.args import FLAGS, defaults_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.dispatch import DISPATCHER
from engines.megatron.rules.rule import ERRORS, Change, Problem, Problems, warning

# The last release for Python 3.11, and so the likeliest other one.
_EARLIER = version.stock(releases.named("0.16"))
_GROUPED = "moe-grouped-gemm"
_OF_EXPERTS = [
    rule
    for name, rule in ERRORS.items()
    if name.startswith(("ep-overlap", "shared-expert-overlap", "quantization-", "recomputed-"))
]
_CUES = {
    "overlap-moe-expert-parallel-comm",
    "moe-shared-expert-overlap",
    "moe-router-padding-for-quantization",
    "recompute-modules",
}


@warning
def default_differs(run: MegatronConfig) -> Problems:
    if run.megatron.replaces:
        yield from _moved_defaults(run, version.stock(run.megatron.replaces))
    refused = _refused_earlier(run)
    stated = _defaults_stated(run) if refused else {}
    for problem in refused:
        if relied := {flag: value for flag, value in stated.items() if flag in problem.flags}:
            message = f"this relies on a default of {run.megatron.name}; in 0.16, {problem.message}"
            yield Problem(problem.flags, message, relied)


@warning
def needs_recent_megatron(run: MegatronConfig) -> Problems:
    for problem in _refused_earlier(run):
        if _defaults_stated(run).keys().isdisjoint(problem.flags):
            message = f"{run.megatron.name} accepts this, but 0.16 does not: {problem.message}"
            yield Problem(problem.flags, message)


@lru_cache(maxsize=1)  # for the two rules
def _refused_earlier(run: MegatronConfig) -> list[Problem]:
    found: list[Problem] = []
    if run.megatron.is_assumed and not _CUES.isdisjoint(run.given):
        earlier = run.judged_by(_EARLIER)
        for rule in _OF_EXPERTS:
            with suppress(Undecided):
                problems = [*rule(earlier)]
                found += problems if problems and not next(rule(run), None) else []
    return found


def _defaults_stated(run: MegatronConfig) -> Change:
    stated: Change = {DISPATCHER: run.moe_token_dispatcher_type, _GROUPED: run.grouped_gemm}
    return {flag: value for flag, value in stated.items() if flag not in run.given and value}


def _moved_defaults(run: MegatronConfig, before: version.MegatronVersion) -> Problems:
    old, new, name = defaults_of(before), run.defaults, run.megatron.name
    is_idle = {
        "moe-": not run.experts,
        "moe-deepep": run.moe_token_dispatcher_type != "flex",
        "moe-hybridep": run.moe_token_dispatcher_type != "flex",
        "mscale": not run.multi_latent_attention,
        "data-parallel-sharding": not run.use_megatron_fsdp,
    }
    idle = tuple(start for start, holds in is_idle.items() if holds)
    for flag in sorted({*old, *new} - run.given.keys()):
        was, now = (each.get(flag, FLAGS[flag].default) for each in (old, new))
        is_in_both = flag in before.names and flag in run.megatron.names
        if was != now and is_in_both and not flag.startswith(idle):
            was, now = ("unset" if value is None else value for value in (was, now))
            message = f"--{flag} is {was} by default in {before.name}, and {now} in {name}"
            yield Problem([flag], message, [] if was == "unset" else [{flag: was}])
    if run.experts and run.judged_by(before).grouped_gemm != run.grouped_gemm:
        state, keeping = ("on", f"no-{_GROUPED}") if run.grouped_gemm else ("off", _GROUPED)
        message = f"--{_GROUPED} is {state} by default in {name}, and not in {before.name}"
        yield Problem([_GROUPED], message, {keeping: True})
