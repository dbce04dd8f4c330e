"""The built-in data set: sums spelled out in words, one token to a character."""

import itertools
import random
from collections.abc import Iterator

import torch

_SMALL = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen
""".split()
_FACTS = [
    fact
    for a, b in itertools.product(range(10), repeat=2)
    for fact in (
        f"{_SMALL[a]} plus {_SMALL[b]} is {_SMALL[a + b]}. ",
        f"{_SMALL[a + b]} minus {_SMALL[b]} is {_SMALL[a]}. ",
    )
]
ALPHABET = sorted(set("".join(_FACTS)))
_HELD_OUT_EVERY = 9


def microbatches(
    *,
    validation: bool,
    seed: int,
    replica: int,
    replicas: int,
    size: int,
    seq_length: int,
    skip: int,
) -> Iterator[torch.Tensor]:
    """This replica's share of an endless stream, each sequence one token longer for the labels.

    The stream is the same whatever the layout. Validation draws on facts that training never sees.
    """
    facts = [f for i, f in enumerate(_FACTS) if (i % _HELD_OUT_EVERY == 0) == validation]
    for batch in itertools.count(skip * replicas + replica, replicas):
        samples = range(batch * size, (batch + 1) * size)
        yield torch.tensor([_sequence(facts, f"{seed}/{n}", seq_length + 1) for n in samples])


def _sequence(facts: list[str], seed: str, length: int) -> list[int]:
    generator = random.Random(seed)
    text = ""
    while len(text) < length:
        text += generator.choice(facts)
    return [ALPHABET.index(character) for character in text[:length]]
