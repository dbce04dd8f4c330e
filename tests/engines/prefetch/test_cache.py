import random

import pytest

from engines.errors import UserError
from engines.prefetch.cache import RowCache
from engines.prefetch.settings import Settings, Sizes

GRANITE = Sizes(layers=24, experts=32, top_k=8, expert_bytes=3 << 20)


def hits(cache, layer, needed):
    cache.count(layer, [needed])
    missing = [expert for expert in needed if expert not in cache.resident(layer)]
    cache.settle(layer, dict(zip(missing, cache.borrow(len(missing)), strict=True)))
    return len(needed) - len(missing)


def test_a_cache_smaller_than_one_token_needs_keeps_each_layers_favourite():
    cache, draw = RowCache(range(6), kept=6, spare_rows=4), random.Random(0)
    for token in range(50):
        found = [hits(cache, n, [*draw.sample(range(6, 64), 3), n]) for n in range(6)]
        assert token < 5 or found == [1] * 6
    rows = [row for layer in range(6) for row in cache.resident(layer).values()]
    assert sorted([*rows, *cache.borrow(4)]) == [*range(10)]


def test_an_old_favourite_gives_way_and_a_frozen_cache_stays():
    cache = RowCache([0], kept=1, spare_rows=1)
    assert sum(hits(cache, 0, [1]) for _ in range(1000)) == 999
    cache.is_frozen = True
    assert sum(hits(cache, 0, [2]) for _ in range(100)) == 0
    cache.is_frozen = False
    assert 50 < sum(hits(cache, 0, [2]) for _ in range(100)) < 90


@pytest.mark.parametrize("gib", [0.0235, 0.03, 0.375, 100])
@pytest.mark.parametrize("more", [{}, {"ahead": 3}, {"cache": 48, "cap": 30}])
def test_all_rows_fit_in_the_memory_allowed(gib, more):
    budget = Settings(memory_gib=gib, **more).budget(GRANITE)
    assert 8 <= budget.cache <= 768 + 8
    assert (budget.cache + budget.cap * budget.ahead) * (3 << 20) <= gib * 2**30


def test_the_defaults_follow_the_model():
    budget = Settings().budget(GRANITE)
    assert (budget.width, budget.cache + budget.cap) == (12, 128)
    with pytest.raises(UserError, match=r"cannot hold the 8 experts.*0\.0235 can"):
        Settings(memory_gib=0.02).budget(GRANITE)


def test_the_experts_fit_in_the_machine():
    budget = Settings().budget_within(600 << 20, GRANITE)
    assert budget.cache + budget.cap == 100
    assert Settings(memory_gib=0.5).budget_within(600 << 20, GRANITE).cache == 158
    with pytest.raises(UserError, match=r"would take 1\.0 GiB, and this machine has 0\.6"):
        Settings(memory_gib=1).budget_within(600 << 20, GRANITE)
