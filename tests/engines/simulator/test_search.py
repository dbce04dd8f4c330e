from dataclasses import replace

import pytest

from engines.errors import UserError
from engines.megatron import checker, parameters, releases, stages, version
from engines.megatron.config import MegatronConfig
from engines.simulator import admission, calibration, search
from engines.simulator.costing import Costing
from engines.simulator.estimate import estimate as estimate_of
from engines.simulator.features import Constraints
from engines.simulator.hardware import GPUS
from engines.simulator.scenario import Scales
from tests.engines.simulator.support import DENSE, H100, MOE, estimate, run

SMALL = replace(H100, gpu=replace(H100.gpu, memory_gib=24))
SHARDED = f"{MOE} --use-distributed-optimizer"
DEPENDENT = """
    --moe-token-dispatcher-type flex --overlap-moe-expert-parallel-comm --delay-wgrad-compute
    --tp-comm-overlap --fp8-format e4m3 --cuda-graph-impl transformer_engine --cuda-graph-modules
    attn --mtp-num-layers 1 --num-layers 13
"""


def words_of(launch):
    return [word for name, values in launch.given.items() for word in (f"--{name}", *values)]


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [(DENSE, 8), (SHARDED, 16), (f"{SHARDED} {DEPENDENT}", 16), (f"{DENSE} TP 5 PP 7", 6)],
    ids=["dense", "moe", "flags that need a layout", "from a wrong layout"],
)
def test_every_result_is_accepted_and_fits(flags, gpus):
    start = run(flags)
    best = search.search(start, SMALL, gpus).best
    assert best
    assert [each.estimate.step_s for each in best] == sorted(each.estimate.step_s for each in best)
    for each in best:
        again = MegatronConfig(words_of(start.changed(each.fix)), gpus)
        assert checker.check(again).ok
        assert (again.global_batch, again.layers) == (64, start.layers)
        assert parameters.total(again) == parameters.total(best[0].estimate.run)
        found = estimate_of(again, SMALL)
        assert found.step_s == each.estimate.step_s
        assert found.peak <= 0.96 * SMALL.usable_bytes


@pytest.mark.parametrize("flags", [DENSE, f"{SHARDED} --num-layers 9 --moe-layer-freq 3"])
def test_the_bounds_lose_nothing(flags, monkeypatch):
    start = run(f"{flags} --seq-length 2048 --global-batch-size 8")
    tight = replace(H100, gpu=replace(H100.gpu, memory_gib=14))
    pruned = search.search(start, tight, 4).best
    for bound in ("least_time", "least_peak", "least_state", "least_of_family"):
        monkeypatch.setattr(Costing, bound, lambda *_: 0)
    exhaustive = search.search(start, tight, 4).best
    assert len(pruned) > 2
    assert [each.fix for each in pruned] == [each.fix for each in exhaustive]


def test_layers_that_do_not_divide_get_uneven_stages():
    best = search.search(run(f"{DENSE} --num-layers 23 --num-attention-heads 1"), SMALL, 4).best
    assert best[0].estimate.run.pp > 1
    assert best[0].estimate.unevenness < 1.1


def test_an_old_megatron_gets_its_own_flags_for_uneven_stages():
    start = run(f"{DENSE} --num-layers 23 --num-attention-heads 1")
    start = MegatronConfig(words_of(start), 4, megatron=version.stock(releases.named("0.12")))
    best = search.search(start, SMALL, 4).best[0].estimate.run
    assert best.is_uneven
    assert sum(stages.layer_counts(best)) == 23


def test_tp_and_ep_are_never_both_overlapped():
    constraints = Constraints({"tp": 2, "pp": 1, "cp": 1})
    runs = [
        each.estimate.run
        for each in search.search(run(SHARDED), H100, 16, constraints=constraints).best
    ]
    overlaps = {(each.tp_comm_overlap, each.overlap_moe_expert_parallel_comm) for each in runs}
    assert (False, True) in overlaps <= {(False, True), (True, False)}


def test_deepep_is_offered_only_where_it_runs():
    def dispatchers(gpu):
        constraints = Constraints({"tp": 1, "pp": 1, "cp": 1, "ep": 16})
        wide = run(f"{SHARDED} --moe-router-topk 8")
        best = search.search(wide, replace(H100, gpu=GPUS[gpu]), 16, constraints=constraints).best
        return [each.estimate.run.moe_token_dispatcher_type for each in best]

    assert (dispatchers("H100-SXM"), dispatchers("A100-SXM-80GB")) == (["flex"], ["alltoall"])


def test_if_nothing_fits():
    start = run(f"{SHARDED} --num-experts 128")
    outcome = search.search(start, SMALL, 4)
    assert not outcome.best
    assert outcome.shortfall == outcome.closest.estimate.peak - 0.96 * SMALL.usable_bytes > 0
    assert search.search(start, SMALL, outcome.enough_gpus).best
    assert not search.search(start, SMALL, outcome.enough_gpus // 2).best


def test_progress_rises_and_can_cancel():
    seen = []
    search.search(run(SHARDED), H100, 16, seen.append)
    assert seen == sorted(seen)
    assert 0 <= seen[0] < seen[-1] <= 1

    def cancel(done):
        if done > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search.search(run(SHARDED), H100, 16, cancel)


def test_what_no_layout_mends():
    for gpus in (0, -8, 10**9):
        with pytest.raises(UserError, match="from 1 to"):
            search.search(run(DENSE), H100, gpus)
    with pytest.raises(admission.Rejected, match="min-lr"):
        search.search(run(f"{DENSE} --lr 1 --min-lr 2"), H100, 8)
    assert search.search(run(DENSE), H100, 999_983) == search.Outcome(999_983, [])


def measured(flags, scales):
    found = estimate(flags, scales=scales)
    return calibration.Measurement(found.run, H100, found.step_s)


@pytest.mark.parametrize("factor", [0.5, 1.1, 3, 400])
def test_one_run_is_met_exactly_and_carries_over(factor):
    slower = Scales(factor, factor, factor)
    fitted = calibration.fit([measured(MOE, slower)])
    assert measured(MOE, slower).miss(fitted.scales) == pytest.approx(0, abs=0.005)
    other = measured(f"{MOE} PP 2 --micro-batch-size 2", slower)
    assert other.miss(fitted.for_run(other.run)) == pytest.approx(0, abs=0.05)
    # Of another model's miss, only part is put down to the cluster.
    carried = estimate(DENSE, scales=fitted.for_run(run(DENSE))).step_s / estimate(DENSE).step_s
    assert min(1, factor) < carried < max(1, factor)
    assert 0.7 < carried / factor < 1.4


def test_several_runs_tell_the_network_from_the_kernels():
    real = Scales(kernels=1, network=2, host=1)
    layouts = ["EP 16", "EP 2 PP 8", "EP 8 --global-batch-size 512"]
    fitted = calibration.fit([measured(f"{MOE} {layout}", real) for layout in layouts])
    assert fitted.scales[:2] == pytest.approx(real[:2], rel=0.05)
