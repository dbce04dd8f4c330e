"""What uneven experts come to on the ranks that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

from engines.routing.history import Counts


@dataclass(frozen=True)
class RankLoad:
    shares: list[float]  # of each expert-parallel rank over all layers; 1 is even
    overload: float  # the busiest rank's share in a layer, as a mean over layers

    def cost(self, experts_share: float) -> float:
        """The share of the step that is spent waiting, if even experts would take that share."""
        waiting = experts_share * (self.overload - 1)
        return waiting / (1 + waiting)


def of(tokens: Counts, ranks: int) -> RankLoad | None:
    """Each rank holds a run of experts, and in every layer all wait for the busiest."""
    if ranks < 2 or not tokens or any(len(counts) % ranks for counts in tokens.values()):
        return None
    layers = [_shares(counts, ranks) for counts in tokens.values()]
    shares = [sum(own) / len(layers) for own in zip(*layers, strict=True)]
    return RankLoad(shares, sum(map(max, layers)) / len(layers))


def _shares(counts: Sequence[int], ranks: int) -> list[float]:
    each, total = len(counts) // ranks, sum(counts)
    return [sum(counts[at : at + each]) * ranks / total for at in range(0, len(counts), each)]
