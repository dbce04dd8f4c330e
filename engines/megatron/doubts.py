"""Which refusals the user's own Megatron may not share. Those are only warnings."""

import re
from collections.abc import Iterator

from engines.megatron import releases, unknown_flags
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.judge import stock
from engines.megatron.releases import Release
from engines.megatron.rules.rule import PP, Problem, Rule

_SPLITS_LAYERS = re.compile(r"pipeline|stage|layer-list|layers-per|noop-layers|\bv?pp\b")


def of(run: MegatronConfig, rule: Rule, problem: Problem) -> str | None:
    megatron, about = run.megatron, {*problem.flags}
    for lost in megatron.lost_checks:
        if len(lost & about) >= min(2, max(len(lost), 1), max(len(about), 1)):
            return "this checkout has changed that check"
    if PP in about and (own := next(_own_pipeline_flags(run), None)):
        return f"--{own} may split the layers in another way"
    for release in _possible_releases(run):
        if _accepts(run.judged_by(stock(release)), rule):
            return f"{release.name} accepts it, and this Megatron may too"
    return None


def _own_pipeline_flags(run: MegatronConfig) -> Iterator[str]:
    """Of a Megatron whose checks may be other than those that were seen."""
    megatron = run.megatron
    for name in filter(_SPLITS_LAYERS.search, run.given if megatron.is_open else []):
        is_a_slip = name not in megatron.names and megatron.likely_meant(name)
        if name not in megatron.release.lines and not (releases.having(name) or is_a_slip):
            yield name


def _possible_releases(run: MegatronConfig) -> Iterator[Release]:
    """Beside the one that judges: those whose rules this Megatron may have instead."""
    megatron = run.megatron
    yield from megatron.neighbours
    if not megatron.is_open:
        return
    strange = [name for name in run.given if name not in megatron.release.lines]
    if megatron.is_assumed:
        if any(map(releases.having, strange)) or unknown_flags.shows_a_fork(megatron, strange):
            yield from _fitting(run)
    elif any(name in megatron.names for name in strange) or unknown_flags.shows_a_fork(
        megatron, strange
    ):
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
