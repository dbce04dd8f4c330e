from hypothesis import given
from hypothesis import strategies as st

from engines.prefetch.cache import RowCache

_USES = st.tuples(st.integers(0, 2), st.lists(st.integers(0, 5), unique=True, max_size=3))


@given(st.integers(3, 8), st.lists(_USES, max_size=30))
def test_it_holds_the_most_recently_used_each_in_a_row_of_its_own(capacity, uses):
    cache, by_age = RowCache(capacity, spare_rows=2), []
    for layer, needed in uses:
        staged = cache.borrow(2)
        missing = [expert for expert in needed if expert not in cache.resident(layer)]
        rows = staged + cache.borrow(cache.make_room(layer, needed))
        cache.settle(layer, rows, dict(zip(missing, rows, strict=False)))

        used = [(layer, expert) for expert in sorted(needed, key=missing.__contains__)]
        by_age = [*(key for key in by_age if key not in used), *used][-capacity:]
        held = {(n, expert): row for n in range(3) for expert, row in cache.resident(n).items()}
        assert {*held} == {*by_age}
        assert len({*held.values()}) == len(held)
        assert {*held.values()} <= {*range(capacity + 2)}
