"""The memory and time model, against hand counts, the real schedule and published runs."""

import itertools
import math
from dataclasses import asdict, replace
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import simulator_fit
from engines.errors import UserError
from engines.megatron import parameters, schedule
from engines.megatron.args import FLAGS
from engines.simulator import admission, bottleneck, pipeline
from engines.simulator.estimate import flops_per_token
from engines.simulator.tuning import TUNINGS
from tests import launches
from tests.engines.simulator.support import DENSE, H100, MOE, estimate, run

FULL = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
SELECTIVE = "--recompute-granularity selective --recompute-modules"
FSDP = "--use-megatron-fsdp --data-parallel-sharding-strategy"


@pytest.mark.parametrize(("is_held_out", "counts"), [(False, (72, 102)), (True, (29, 29))])
def test_published_runs(is_held_out, counts):
    rows = [row for row in simulator_fit.published() if row.is_held_out == is_held_out]
    memory = [abs(row.memory_ratio(row.scenario(None)) - 1) for row in rows if row.peak_gib]
    time = [abs(row.time_ratio(row.scenario(None)) - 1) for row in rows if row.step_s]
    assert (len(memory), len(time)) == counts
    assert median(memory) < 0.05
    assert max(memory) < 0.2
    assert median(time) < 0.1
    assert sum(row.is_within_range(row.scenario(None)) for row in rows) >= 0.9 * len(time)


def test_the_range_widens_and_says_why():
    def width(found):
        return found.step_range_s[1] / found.step_range_s[0]

    base = f"{MOE} --micro-batch-size 4"
    usual, learned = estimate(f"{base} --moe-router-force-load-balancing"), estimate(base)
    assert (usual.doubts, width(usual)) == ([], pytest.approx(1.44))
    assert width(learned) > width(usual)
    assert "routing is learned" in learned.doubts[0].cause
    assert estimate(base, is_calibrated=True).doubts == []


def test_days_include_evaluation_saving_and_restarts():
    plain = f"{DENSE} --train-iters 10000"
    bare = estimate(plain)
    assert bare.days == pytest.approx(10_000 * bare.step_s / 86400)
    flags = "--eval-interval 100 --eval-iters 30 --save out --save-interval 1000"
    whole = estimate(f"{plain} {flags}", storage_gb_s=0.5).duration
    assert whole.evaluation_s == pytest.approx(0.085 * whole.training_s, rel=0.18)  # no DP traffic
    assert whole.saving_s == pytest.approx(10 * (10 + 14 * parameters.total(bare.run) / 0.5e9))
    chained = estimate(f"{plain} {flags} --exit-duration-in-mins 30").duration
    assert 1800 * (chained.jobs - 1) < chained.total_s < 1850 * chained.jobs
    assert chained.starting_s > 300 * chained.jobs > 300


@pytest.mark.slow
def test_the_constants_are_those_that_the_fit_gives():
    for generation, fitted in simulator_fit.fit(simulator_fit.published()).items():
        assert asdict(TUNINGS[generation]) == pytest.approx(asdict(fitted), rel=0.02)


def test_flops_are_those_that_the_sources_count():
    runs = {row.name: row.run for row in simulator_fit.published()}
    giga = {"recipe-qwen235-h100-bf16": 148.0, "recipe-qwen30-h100-bf16": 23.0}
    for name, count in (giga | {"zoo-qwen235-h100-32k": 280.5}).items():
        assert flops_per_token(runs[name]) / 1e9 == pytest.approx(count, rel=0.005)


def test_a_dense_layers_activations_by_hand():
    # Two norms' inputs and outputs; Q, K, V and attention's output; the MLP's three; one lse.
    layer = 4096 * (2 * (4 * 2048 + 4 * 2048 + 3 * 8192) + 4 * 16)
    first, *_ = estimate(f"{DENSE} PP 4").stages
    assert first.activations == 4 * 4 * layer


def test_the_ranks_together_hold_the_model():
    for case in launches.recorded("params"):
        whole = launches.config_of(case)
        found, _ = admission.admit(whole, H100)
        if whole.tp * whole.etp * whole.ep == 1 and not whole.mtp_num_layers:
            held = sum(stage.gradients for stage in found.stages) / 4
            assert held == case["params_total"], case["id"]
    split = estimate(f"{MOE} PP 2")
    experts = 16 * 16 * parameters.routed_expert(split.run)
    assert sum(s.weights for s in split.stages) / 2 == parameters.total(split.run) - experts * 7 / 8


def test_each_zero_stage_shards_one_more_thing():
    ways = ["", "--use-distributed-optimizer", f"{FSDP} optim_grads", f"{FSDP} optim_grads_params"]
    stages = [estimate(f"{DENSE} {way}").stages[0] for way in ways]
    count = parameters.total(estimate(DENSE).run)
    each = [[part / count for part in stage[:3]] for stage in stages]
    assert each == [[2, 4, 12], [2, 4, 0.75], [2, 0.25, 0.75], [0.125, 0.25, 0.75]]
    assert [s.peak for s in stages] == sorted((s.peak for s in stages), reverse=True)


@pytest.mark.parametrize(
    ("more", "memory", "time"),
    [
        (FULL, -1, 1),
        (f"{SELECTIVE} moe", -1, 1),
        (f"{SELECTIVE} moe_act layernorm", -1, 1),
        ("--attention-backend unfused", 1, 1),
        ("--moe-router-force-load-balancing", -1, -1),
        ("--moe-expert-capacity-factor 2 --moe-pad-expert-input-to-capacity", 1, 1),
        ("--moe-expert-capacity-factor 1", -1, -1),
        ("--moe-shared-expert-intermediate-size 2048", 1, 1),
        ("--moe-latent-size 512", -1, -1),
        ("--mtp-num-layers 1", 1, 1),
        ("--group-query-attention --num-query-groups 2", -1, -1),
        ("--cross-entropy-loss-fusion --cross-entropy-fusion-impl te", -1, -1),
        ("--overlap-grad-reduce", 0, -1),
        ("--window-size 127,0", 0, -1),
        ("--use-precision-aware-optimizer --optimizer-cpu-offload", -1, 1),
        ("--fine-grained-activation-offloading --offload-modules moe_act", -1, 1),
        ("EP 16", -1, 1),
    ],
)
def test_what_a_flag_does(more, memory, time):
    base = f"{MOE} --micro-batch-size 2"
    before, after = estimate(base), estimate(f"{base} {more}")

    def sign(change):
        return (change > 0) - (change < 0)

    assert (sign(after.peak - before.peak), sign(after.step_s - before.step_s)) == (memory, time)


def test_traffic_is_dearer_between_nodes():
    joined = replace(H100.gpu, scale_up_domain=64)
    for flags, part in [("TP 16", "tp"), ("CP 16", "cp"), ("", "dp"), ("PP 16", "pp")]:
        apart = getattr(estimate(f"{DENSE} {flags}").times, part)
        assert apart > getattr(estimate(f"{DENSE} {flags}", gpu=joined).times, part) > 0


def test_the_bubble_is_the_schedules():
    light = f"{DENSE} --vocab-size 128 PP 4"
    for vpp in (1, 4):
        times = estimate(f"{light} VPP {vpp}").times
        in_pipeline = sum(times) - times.dp - times.optimizer
        assert times.bubble / in_pipeline == pytest.approx(schedule.bubble(4, vpp, 16), rel=0.1)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (f"{DENSE} PP 16 --global-batch-size 8 --micro-batch-size 2", "bubble"),
        (f"{DENSE} PP 4 --pipeline-model-parallel-layout Et|t|t|t*13L", "PP rank 3 has"),
        (f"{MOE} EP 16 --moe-router-topk 8", "EP traffic between nodes"),
        (f"{DENSE} --seq-length 64 --global-batch-size 1024", "kernel launches"),
        (f"{DENSE} --hidden-size 8192 --micro-batch-size 4 --global-batch-size 4096", "Compute"),
    ],
)
def test_the_bottleneck(flags, said):
    assert said in bottleneck.describe(estimate(flags))


@st.composite
def schedules(draw):
    pp, vpp = draw(st.integers(2, 5)), draw(st.integers(1, 4))
    group = draw(st.integers(pp, 2 * pp))
    rest = draw(st.sampled_from([0, *range(pp, group)]))
    microbatches = draw(st.integers(1, 6)) * group + rest if vpp > 1 else draw(st.integers(1, 12))
    return schedule.Plan(pp, vpp, microbatches, group)


@settings(max_examples=300)
@given(schedules(), st.data())
def test_the_peak_is_that_of_walking_the_schedule(plan, data):
    sizes = data.draw(st.lists(st.integers(0, 9), min_size=plan.vpp, max_size=plan.vpp))
    for rank in range(plan.pp):
        changes = (-sizes[c] if back else sizes[c] for _, c, back in schedule.order(rank, *plan))
        assert plan.most_held(sizes, plan.ahead(rank)) == max(itertools.accumulate(changes))


@settings(max_examples=200)
@given(schedules(), st.data())
def test_the_makespan_is_near_that_of_playing_the_schedule(plan, data):
    def ratio(costs):
        played = max(end for *_, end in schedule.play(plan, costs))
        return pipeline.makespan(plan, [costs[r :: plan.pp] for r in range(plan.pp)])[0] / played

    count = plan.pp * plan.vpp
    assert ratio([1] * count) == pytest.approx(1)
    uneven = data.draw(st.lists(st.integers(2, 4), min_size=count, max_size=count))
    assert ratio(uneven) == pytest.approx(1, abs=0.2)


def assert_sound(found):
    figures = [found.step_s, found.tokens_per_s, found.peak, found.mfu]
    assert all(0 < figure < math.inf for figure in figures)
    assert min(*found.times, *(part for stage in found.stages for part in stage)) >= 0
    assert bottleneck.describe(found)


def test_every_launch_that_megatron_accepts():
    accepted = [case for case in launches.recorded("corpus") if case["ok"] and "note" not in case]
    for case in accepted:
        launch = launches.config_of(case).changed({"megatron.vocab-size": "32000"})
        assert_sound(admission.admit(launch, H100)[0])


NUMBERS = [name for name, flag in FLAGS.items() if flag.value_type in (int, float)]
RICH = f"{MOE} PP 2 VPP 2 --mtp-num-layers 1 --moe-layer-freq 2 {FULL}"


@pytest.mark.parametrize("base", [DENSE, RICH, f"{RICH} --multi-latent-attention"], ids=range(3))
def test_an_absurd_value_gets_a_message(base):
    for name, value in itertools.product(NUMBERS, ["0", "-1", "9" * 12, "9" * 400, "nan", "inf"]):
        try:
            found, _ = admission.admit(run(f"{base} --{name} {value}"), H100)
        except UserError as error:
            assert str(error)  # noqa: PT017  # some values are fine
        else:
            assert_sound(found)
            assert found.days is None or found.days > 0


def test_only_the_shape_batch_and_layout_must_be_right():
    _, errors = admission.admit(run(f"{MOE} --lr 1 --min-lr 2"), H100)
    assert [error.rule for error in errors] == ["learning-rate-floor"]
    with pytest.raises(admission.Rejected, match="not divisible by TP 3"):
        estimate(f"{DENSE} TP 3", 24)
