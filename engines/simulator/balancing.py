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
from engines.simulator.layer_time import LayerTimes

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


def work_of(run: MegatronConfig, times: LayerTimes) -> Work:
    each = sum(count * sum(times.again[kind]) for kind, count in parameters.census(run).items())
    depths = run.mtp_num_layers or 0
    last = sum(times.again[parameters.mtp_kind(run)]) if depths else 0
    return Work(
        run.layers,
        each / run.layers,
        sum(times.embedding),
        depths * (last + sum(times.join) + sum(times.embedding)),
        (1 + depths) * sum(times.head),
        tuple(sum(times.again[kind]) for kind in parameters.kinds(run) if run.hybrid_stages),
    )


def anew(run: MegatronConfig) -> Change:
    """For an uneven split that no longer goes with the layers or PP. Weights stand in for work."""
    stages = run.layout_stages
    with suppress(Undecided):
        if stages:
            whole = "".join(stages)
            counts = whole.count("t"), whole.count("m"), len(stages) % run.pp
            if counts == (run.layers, run.mtp_num_layers or 0, 0):
                return {}
        elif not run.is_uneven or (run.pp > 1 and min(layer_counts(run)) > 0):
            return {}
    try:
        layer = max(parameters.active(run) - parameters.embeddings(run), 1) / run.layers
        loss = parameters.vocabulary(run) * run.hidden / layer
    except Undecided:
        loss = 1
    depths = max(run.mtp_num_layers or 0, 0)
    work = Work(run.layers, 1, 0.1, depths, loss * (1 + depths))
    vpp = len(stages) // run.pp if stages else run.num_virtual_stages_per_pipeline_rank or 1
    vpp = max(min(vpp if run.pp > 1 else 1, (run.layers + 2) // run.pp), 1)
    found = [*splits(run, work, run.pp, vpp)]
    return {**without(LAYOUT, PER_RANK, FIRST, LAST), **found[-1]} if found else {}


def splits(run: MegatronConfig, work: Work, pp: int, vpp: int) -> Iterator[Change]:
    """The even split, if there is one, and the balanced one if that is another."""
    count, depths = pp * vpp, run.mtp_num_layers or 0
    if run.hybrid_stages:
        if count <= work.layers:
            yield {pattern_flag(run): _piped("".join(run.hybrid_stages), work, count)}
        return
    each, rest = divmod(work.layers, count)
    if not rest:
        yield {PER_RANK: vpp if vpp > 1 else None}
    if pp == 1:
        return
    is_apart = work.keeps_mtp_apart(pp)
    fixed = [0.0] * count
    fixed[0] += work.embedding
    fixed[-1] += work.loss
    fixed[-1 - is_apart] += work.mtp
    layers = _filled(work, fixed, pp, count - is_apart)
    if layers and (rest or is_apart or layers != [each] * count):
        yield {LAYOUT: spelled(layers, depths, is_apart)}


def pattern_flag(run: MegatronConfig) -> str:
    return "hybrid-layer-pattern" if run.hybrid_layer_pattern else "hybrid-override-pattern"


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
