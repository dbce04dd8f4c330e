"""Divides the layers among pipeline stages so that every rank has about as much to do."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.pipeline import FIRST, LAST, LAYOUT, PER_RANK
from engines.megatron.rules.rule import Change, without
from engines.megatron.stages import layer_counts

_SLACK = 1e-9  # against rounding


class Work(NamedTuple):
    """Seconds for one microbatch."""

    layers: int
    layer: float  # the mean
    embedding: float
    mtp: float
    loss: float
    each: tuple[float, ...] = ()  # of the layers of a hybrid model, which differ widely

    @property
    def total(self) -> float:
        return self.layers * self.layer + self.embedding + self.mtp + self.loss

    def busiest(self, pp: int) -> float:
        """The least that the busiest rank can have, since layers cannot be cut."""
        if pp == 1:
            return self.total
        fixed = [self.embedding, self.loss + self.mtp]
        if self.keeps_mtp_apart(pp):
            fixed[1:] = self.mtp, self.loss
        least, others = max(self.total / pp, *fixed), pp - len(fixed)

        def has_room(limit: float) -> bool:
            counts = [int((limit - seconds) / self.layer + _SLACK) for seconds in (0, *fixed)]
            return counts[0] * others + sum(counts[1:]) >= self.layers

        # It is some rank's fixed work and a whole number of layers, and within two of the mean.
        limits = [
            seconds + (math.ceil((least - seconds) / self.layer - _SLACK) + more) * self.layer
            for seconds in (0, *fixed)
            for more in (0, 1)
        ]
        return min(filter(has_room, limits), default=least)

    def keeps_mtp_apart(self, pp: int) -> bool:
        """On the last rank but one, if the loss leaves it no room."""
        return self.mtp > 0 and pp > 2 and self.mtp + self.loss > self.total / pp


def anew(run: MegatronConfig) -> Change:
    """For an uneven split that no longer goes with the layers or PP; nothing if it still does."""
    with suppress(Undecided):
        if _is_stale(run) and run.pp <= run.layers + 2:
            return next(_replacements(run), {})
    return {}


def _is_stale(run: MegatronConfig) -> bool:
    if not (stages := run.hybrid_stages if run.has_hybrid_split else run.layout_stages):
        try:
            return run.is_uneven and (run.pp == 1 or not _holds_every_layer(run))
        except Undecided:
            return not run.undecided & {FIRST, LAST, PER_RANK}
    if len(stages) % run.pp or (run.pp == 1 and len(stages) > 1):
        return True
    if run.has_hybrid_split:
        return False
    counts = "".join(stages).count("t"), "".join(stages[-run.pp :]).count("m")
    return counts != (run.layers, run.mtp_num_layers or 0)


def _holds_every_layer(run: MegatronConfig) -> bool:
    counts = layer_counts(run)
    return min(counts) > 0 and sum(counts) == run.layers


def _replacements(run: MegatronConfig) -> Iterator[Change]:
    """With about as many stages as before, and in the same flags if they can say it."""
    stages, pp = run.hybrid_stages or run.layout_stages, run.pp
    vpp = len(stages) // pp if stages else run.num_virtual_stages_per_pipeline_rank or 1
    vpp = max(vpp, 2) if run.overlap_moe_expert_parallel_comm else vpp  # which needs two
    vpp = max(min(vpp, (run.layers + 2 * (not run.hybrid_stages)) // pp), 1) if pp > 1 else 1
    found = [*splits(run, _by_weights(run), pp, vpp)]
    if not stages and vpp == 1:
        found += [*_lighter_ends(run.layers, pp)] or found[:1]
    return ({**without(LAYOUT, PER_RANK, FIRST, LAST), **change} for change in reversed(found))


def _by_weights(run: MegatronConfig) -> Work:
    """Without a GPU to cost them on, a layer's weights stand in for its work."""
    loss = 1.0
    with suppress(Undecided):
        layer = max(parameters.active(run) - parameters.embeddings(run), 1) / run.layers
        loss = parameters.vocabulary(run) * run.hidden / layer
    depths = max(run.mtp_num_layers or 0, 0)
    return Work(run.layers, 1, 0.1, depths, loss * (1 + depths), (1,) * run.layers)


def splits(run: MegatronConfig, work: Work, pp: int, vpp: int) -> Iterator[Change]:
    """The even split, if there is one, and the balanced one if that is another."""
    count, depths = pp * vpp, run.mtp_num_layers or 0
    if run.hybrid_stages:
        if count <= work.layers:
            yield of_pattern(run, _piped("".join(run.hybrid_stages), work, count))
        return
    each, rest = divmod(work.layers, count)
    if not rest:
        yield {PER_RANK: vpp if vpp > 1 else None}
    if pp == 1:
        return
    if LAYOUT not in run.megatron.names:
        yield from _lighter_ends(work.layers, pp) if vpp == 1 else ()
        return
    is_apart = work.keeps_mtp_apart(pp) and run.version > (0, 15)
    fixed = [0.0] * count
    fixed[0] += work.embedding
    fixed[-1] += work.loss
    fixed[-1 - is_apart] += work.mtp
    layers = _filled(work, fixed, pp, count - is_apart)
    if layers and (rest or is_apart or layers != [each] * count):
        yield {LAYOUT: spelled(layers, depths, is_apart)}


def _lighter_ends(layers: int, pp: int) -> Iterator[Change]:
    """The ends also hold the embedding and the loss."""
    ends = layers - math.ceil(layers / pp) * (pp - 2)
    if layers % pp and ends >= 2:
        yield {FIRST: ends - ends // 2, LAST: ends // 2}


def of_pattern(run: MegatronConfig, layers: str) -> Change:
    """A hybrid model's pattern with these layers and stages. Its MTP part stays."""
    flag = "hybrid-layer-pattern" if run.hybrid_layer_pattern else "hybrid-override-pattern"
    _, slash, mtp = (run.hybrid_layer_pattern or run.hybrid_override_pattern or "").partition("/")
    return {flag: layers + slash + mtp}


def _piped(pattern: str, work: Work, count: int) -> str:
    """Each cut is where the work before it comes nearest to its share."""
    done = [*itertools.accumulate(work.each, initial=work.embedding)]
    cuts = [0]
    for stage in range(1, count):
        places = range(cuts[-1] + 1, len(pattern) - (count - stage) + 1)
        goal = done[cuts[-1]] + (work.total - done[cuts[-1]]) / (count - stage + 1)
        cuts.append(min(places, key=lambda place: abs(done[place] - goal)))
    return "|".join(pattern[start:end] for start, end in itertools.pairwise([*cuts, len(pattern)]))


def _filled(work: Work, fixed: list[float], pp: int, usable: int) -> list[int] | None:
    """Each layer goes to the rank with least to do, and there to the stage with least."""
    layers = [int(not seconds) for seconds in fixed]  # no stage is left with nothing
    if sum(layers) > work.layers:
        return None
    stages = [seconds + count * work.layer for seconds, count in zip(fixed, layers, strict=True)]
    # Later ranks win a tie, as they keep fewer microbatches' activations.
    ranks = {rank: sum(stages[rank::pp]) for rank in reversed(range(min(pp, usable)))}
    for _ in range(work.layers - sum(layers)):
        rank = min(ranks, key=ranks.__getitem__)
        stage = min(reversed(range(rank, usable, pp)), key=stages.__getitem__)
        layers[stage] += 1
        stages[stage] += work.layer
        ranks[rank] += work.layer
    return layers


def spelled(layers: list[int], depths: int = 0, is_mtp_apart: bool = False) -> str:
    """As a layout string, from the layers of each stage."""
    stages = [f"t*{number}" if number > 3 else "t" * number for number in layers]
    stages[0] = "E" + stages[0]
    stages[-1 - is_mtp_apart] += "m" * depths
    stages[-1] += "L"
    runs = ((stage, len([*alike])) for stage, alike in itertools.groupby(stages[:-1]))
    parts = (f"({stage}|)*{times}" if times > 2 else f"{stage}|" * times for stage, times in runs)
    return "".join(parts) + stages[-1]
