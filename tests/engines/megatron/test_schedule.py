from itertools import pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from engines.megatron import groups, schedule


@given(st.integers(2, 8), st.integers(1, 4), st.integers(1, 24), st.integers(0, 4))
def test_every_schedule_that_megatron_accepts_finishes_with_the_stated_bubble(pp, vpp, count, more):
    group = pp + more
    assume(vpp == 1 or (group <= count and not 0 < count % group < pp))
    ranks = schedule.timeline(pp, vpp, count, group)
    assert {len(passes) for passes in ranks} == {2 * count * vpp}
    assert all(a.end <= b.start for passes in ranks for a, b in pairwise(passes))
    length = max(passes[-1].end for passes in ranks)
    assert 1 - 3 * count * vpp / length == pytest.approx(schedule.bubble(pp, vpp, count))


@pytest.mark.parametrize(
    ("stride", "size", "ranks", "nodes"),
    [(1, 8, 16, 1), (1, 16, 16, 2), (2, 8, 32, 2), (1, 6, 24, 2)],
)
def test_how_many_nodes_of_eight_a_group_spans(stride, size, ranks, nodes):
    assert groups.nodes_spanned(stride, size, ranks, 8) == nodes
