"""Which refusals the user's own Megatron may not share. Those are only warnings."""

import re
from collections.abc import Iterator

from engines.megatron import releases, unknown_flags
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.releases import Release
from engines.megatron.rules.rule import ERRORS, PP, Problem, Rule
from engines.megatron.version import stock

_SPLITS_LAYERS = re.compile(r"pipeline|stage|layer-list|layers-per|(?:noop|pad).*layers|\bv?pp\b")
_SPLITS_RANKS = re.compile(r"parallel.*(?:size|degree)$|\b[sc]p[-_](?:size|degree)$")
_DESCRIBES_THE_MODEL = re.compile(r"\bhf-(?:model|config)|model-config")
_SHAPE = ("hidden-size", "num-attention-heads")
_OFTEN_LIFTED = ("local-layers", "device-connections-value")
# Sums that must come out, and contradictions. The other rules are about what a release can do.
_OF_RANKS = ("ranks-by-layout", "batch-by-dp", "in-range", "rank-count")
_FIRM = {
    *(
        name
        for name, rule in ERRORS.items()
        if rule.__module__.endswith(("sizes", "parallel", "pipeline", "layout_string", "batch"))
    ),
    *"""
    hidden-by-heads heads-by-tp heads-by-query-groups query-groups-and-tp projection-by-tp mlp-by-tp
    experts-by-ep expert-width-by-etp shared-expert-width moe-layer-pattern moe-with-tp-needs-sp
    topk-within-experts router-groups one-format learning-rate-floor one-unit-of-progress
    full-recompute parameter-gather-overlap learned-positions attention-variables
    save-needs-an-interval
    """.split(),
}


def of(run: MegatronConfig, name: str, problem: Problem) -> str | None:
    megatron, about, rule = run.megatron, {*problem.flags}, ERRORS[name]
    has_own_flags = _has_own_flags(run)
    for lost in megatron.lost_checks if has_own_flags or name not in _OF_RANKS else []:
        if len(lost & about) >= min(2, max(len(lost), 1), max(len(about), 1)):
            return "this checkout has changed that check"
    for applies, pattern, effect in (
        (PP in about, _SPLITS_LAYERS, "split the layers in another way"),
        ("global-batch-size" in about, _SPLITS_RANKS, "leave another DP"),
        (not about.isdisjoint(_SHAPE), _DESCRIBES_THE_MODEL, "give the model other sizes"),
    ):
        if applies and (own := next(_own_flags_like(run, pattern), None)):
            return f"--{own} may {effect}"
    is_unseen = megatron.hides_checks or (megatron.is_open and has_own_flags)
    if (is_unseen and name not in _FIRM) or (megatron.is_fork and name in _OFTEN_LIFTED):
        return "a fork may have changed that"
    for release in _possible_releases(run, has_own_flags):
        if _accepts(run.judged_by(stock(release)), rule):
            return f"{release.name} accepts it, and this Megatron may too"
    return None


def of_warning(run: MegatronConfig, name: str) -> str | None:
    """For those that tell what the release would do, of a fork that may do otherwise."""
    if name == "dropped-layers" and (own := next(_own_flags_like(run, _SPLITS_LAYERS), None)):
        return f"--{own} may split the layers in another way"
    if name == "device-connections" and run.megatron.is_fork:
        return "a fork may have changed that"
    return None


def is_moot(run: MegatronConfig, problem: Problem) -> bool:
    """Whether it is about a fork's own choice, or about a flag that the checkout never had."""
    megatron, subject = run.megatron, next(iter(problem.flags), "")
    is_lacking = subject in megatron.release.lines and subject not in megatron.names
    return (is_lacking and subject not in run.given) or any(map(run.has_own_choice, problem.flags))


def _own_flags_like(run: MegatronConfig, pattern: re.Pattern[str]) -> Iterator[str]:
    """A fork may act on these before the check, which then still reads the same."""
    megatron = run.megatron
    for name in filter(pattern.search, run.given if megatron.is_open or megatron.is_fork else []):
        is_a_slip = name not in megatron.names and megatron.likely_meant(name)
        is_own = name not in megatron.release.lines and not (releases.having(name) or is_a_slip)
        if is_own and (pattern is not _SPLITS_RANKS or run.given[name] != ["1"]):
            yield name


def _has_own_flags(run: MegatronConfig) -> bool:
    """Those of a fork, or of a framework around Megatron."""
    megatron = run.megatron
    added = [name for name in run.given if name not in megatron.release.lines]
    return any(name in megatron.names for name in added) or unknown_flags.shows_a_fork(
        megatron, added
    )


def _possible_releases(run: MegatronConfig, has_own_flags: bool) -> Iterator[Release]:
    """Beside the one that judges: those whose rules this Megatron may have instead."""
    megatron = run.megatron
    yield from megatron.neighbours
    if megatron.is_assumed:
        others = (name for name in run.given if name not in megatron.names)
        if has_own_flags or any(map(releases.having, others)):
            yield from _fitting(run)
    elif megatron.is_open and has_own_flags:
        yield releases.NEWEST


def _fitting(run: MegatronConfig) -> list[Release]:
    """The releases that have the most of the launch's flags."""
    counts = {release: len(run.given.keys() & release.lines) for release in releases.RELEASES}
    best = [release for release, count in counts.items() if count == max(counts.values())]
    # Before 0.10 layers that do not divide are dropped in silence, which is no excuse.
    return [release for release in best if release.version >= (0, 10)] or best


def _accepts(run: MegatronConfig, rule: Rule) -> bool:
    try:
        return next(rule(run), None) is None
    except Undecided:
        return False
