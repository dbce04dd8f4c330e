"""Divides the layers among pipeline stages so that every rank has about as much to do."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.pipeline import LAYOUT, PER_RANK
from engines.megatron.rules.rule import Change
from engines.simulator.layer_time import LayerTimes

_SLACK = 1e-9  # against rounding


class Work(NamedTuple):
    """Seconds for one microbatch."""

    layers: int
    layer: float  # the mean
    embedding: float
    mtp: float
    loss: float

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
    is_full = run.recompute == "full"
    dense, moe = (times.dense_again, times.moe_again) if is_full else (times.dense, times.moe)
    share, depths = sum(run.moe_layers) / run.layers, run.mtp_num_layers or 0
    last = moe if run.moe_layers[-1] else dense
    return Work(
        run.layers,
        share * sum(moe) + (1 - share) * sum(dense),
        sum(times.embedding),
        depths * (sum(last) + sum(times.join) + sum(times.embedding)),
        (1 + depths) * sum(times.head),
    )


def splits(run: MegatronConfig, work: Work, pp: int, vpp: int) -> Iterator[Change]:
    """The even split, if there is one, and the balanced one if that is another."""
    count, depths = pp * vpp, run.mtp_num_layers or 0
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
