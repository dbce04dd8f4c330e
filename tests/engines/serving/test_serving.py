"""The estimate against published measurements, and against what must hold of any server."""

import statistics
from dataclasses import replace

import pytest

from benchmarks import serving_fit
from engines.models import reading
from engines.models.mixers import Recurrence
from engines.serving import calibration, deployment, rules, search, shard
from engines.serving.calibration import Sample
from engines.serving.estimate import Estimate
from engines.serving.memory import GIB
from engines.serving.search import Limits
from engines.serving.storage import ServedModel
from engines.serving.subject import Subject
from engines.serving.traffic import Traffic
from engines.serving.tuning import MEMORY, SPEED, UNSCALED, Scales
from engines.simulator.hardware import GPUS
from engines.vllm import arguments, release

QWEN, DEEPSEEK, OSS = "Qwen/Qwen3-30B-A3B", "deepseek-ai/DeepSeek-R1", "openai/gpt-oss-120b"
H200 = GPUS["H200-SXM"]


def parsed(words, version=(0, 24)):
    return arguments.parse(tuple(words.split()), release.Release(version, "stated"), "serve")


def estimate(model, words="", version=(0, 24)):
    served = serving_fit.served(model)
    return Estimate(served, deployment.of(parsed(words, version), H200, 32768), H200)


@pytest.mark.parametrize(
    ("figure", "most"),
    [
        ("weights_gib", 0.02),
        ("kv_gib", 0.05),
        ("kv_tokens", 0.05),
        ("tpot_ms", 0.15),
        ("ttft_ms", 0.3),
    ],
)
def test_the_median_error_on_the_measurements(figure, most):
    ratios = [row.ratios()[figure] for row in serving_fit.rows() if figure in row.fields]
    assert len(ratios) > 15
    assert statistics.median(abs(ratio - 1) for ratio in ratios) < most


def bytes_a_token(found):
    return found.memory.cache / found.memory.tokens


def test_tp_divides_a_cache_only_by_its_kv_heads():
    sizes = [bytes_a_token(estimate(QWEN, f"-tp {tp}")) for tp in (1, 4, 8)]
    assert sizes == pytest.approx([48 * 2 * heads * 128 * 2 for heads in (4, 1, 1)], rel=1e-4)
    latent = bytes_a_token(estimate(DEEPSEEK, "-tp 8 --kv-cache-dtype fp8"))
    assert latent == pytest.approx(61 * 576, rel=1e-4)


def test_ep_saves_no_weights_and_dp_repeats_all_but_the_experts():
    tp, ep, dp = (estimate(QWEN, words).memory.weights for words in ("-tp 4", "-tp 4 -ep", "-dp 4"))
    model = serving_fit.served(QWEN).model
    assert tp == pytest.approx(ep)
    assert dp == pytest.approx(2 * (model.parameters - 0.75 * model.routed_parameters), rel=0.002)


def test_quantising_at_load_halves_the_weights():
    assert estimate(QWEN, "-q fp8").memory.weights / GIB == pytest.approx(29, abs=0.2)


def test_defaults_and_the_printed_count_follow_the_release():
    old, new = estimate(OSS, version=(0, 19)), estimate(OSS, version=(0, 24))
    assert (old.deployment.share, new.deployment.share) == (0.9, 0.92)
    assert new.memory.tokens == pytest.approx(new.memory.max_concurrency * 32768, abs=1)
    assert old.memory.tokens < 0.7 * old.memory.max_concurrency * 32768


def test_a_hybrid_model_holds_as_many_requests_as_vllm_reported():
    (row,) = (row for row in serving_fit.rows() if "qwen3.5" in row.fields["id"])
    assert 16.03 * GIB / row.estimate.memory.request == pytest.approx(113.57, rel=0.01)


@pytest.mark.parametrize("words", ["", "-tp 4 -ep", "-dp 4 -ep", "-pp 4"])
def test_more_users_get_more_tokens_and_wait_longer(words):
    found = [estimate(QWEN, words).latency(Traffic(1000, 200, 4**n)) for n in range(5)]
    for name in ("ttft_s", "tpot_s", "output_tokens_per_s"):
        values = [getattr(each, name) for each in found]
        assert values == sorted(values), name
    for power, each in enumerate(found):
        closed_loop = 4**power * 200 / (each.ttft_s + 200 * each.tpot_s)
        assert each.output_tokens_per_s == pytest.approx(closed_loop, rel=0.1)


def test_users_beyond_the_cache_queue():
    found = estimate(QWEN, "--gpu-memory-utilization 0.5")
    most = found.most_users(8000, 1000)
    full, over = (found.latency(Traffic(8000, 1000, users)) for users in (most, 2 * most))
    assert over.ttft_s > 10 * full.ttft_s
    assert over.tpot_s == pytest.approx(full.tpot_s, rel=0.1)
    assert "the cache is full" in found.bottleneck(Traffic(8000, 1000, 2 * most), over)


def test_a_search_gives_each_layout_the_most_users_within_the_limits():
    served, limits = serving_fit.served("Qwen/Qwen3-235B-A22B-FP8"), Limits(1000, 30)
    launch = rules.Launch(parsed(""), Subject(64, 4, 40960, served, "", True, float), H200)
    best = search.search(launch, 8, Traffic(2000, 500, 0), limits, UNSCALED).best
    names = [each.estimate.deployment.layout for each in best]
    assert ("TP8 EP" in names, "TP8" in names) == (True, False)
    assert best == sorted(best, key=lambda each: -each.tokens_per_gpu)
    for each in best:
        more = each.estimate.latency(Traffic(2000, 500, int(each.traffic.concurrency * 1.02) + 1))
        assert limits.allow(each.latency.ttft_s * 1000, each.latency.tpot_s * 1000)
        assert not limits.allow(more.ttft_s * 1000, more.tpot_s * 1000)


def test_a_calibration_carries_over_to_another_layout():
    true, loads = Scales(1.8, 1.2, 1.5), [Traffic(2000, 200, users) for users in (1, 8, 64)]
    measured = replace(estimate(QWEN, "-tp 2"), scales=true)
    samples = [Sample(estimate(QWEN, "-tp 2"), load, *measured.latency(load)[:2]) for load in loads]
    fitted, other = calibration.fit(samples), estimate(QWEN, "-tp 4 -ep")
    ours, real = (replace(other, scales=each).latency(loads[1]) for each in (fitted, true))
    assert ours[:2] == pytest.approx(real[:2], rel=0.06)


def test_a_prompt_holds_up_every_batch_in_a_pipeline():
    staged = estimate(QWEN, "-pp 4").latency(Traffic(4000, 500, 64))
    one_lane = estimate(QWEN).latency(Traffic(4000, 500, 16))
    assert staged.prefill_share > 1.5 * one_lane.prefill_share


def test_dispatching_tokens_spares_a_wide_layout_most_of_its_traffic():
    load, wide = Traffic(1000, 1000, 1024), "-dp 32 -ep"
    gathered = estimate(DEEPSEEK, wide).latency(load)
    sent = estimate(DEEPSEEK, f"{wide} --all2all-backend deepep_low_latency").latency(load)
    assert sent.parts.communication == pytest.approx(gathered.parts.communication * 8 / 31, rel=0.1)


def test_an_older_release_schedules_between_steps():
    load = Traffic(200, 200, 4)
    old, asked = (estimate(OSS, words, (0, 11)) for words in ("", "--async-scheduling"))
    assert asked.latency(load).tpot_s == pytest.approx(estimate(OSS).latency(load).tpot_s)
    assert old.latency(load).tpot_s > asked.latency(load).tpot_s + 0.001


def test_the_constants_are_those_that_the_fit_gives():
    assert serving_fit.fit(serving_fit.rows(), "memory_tuning") == pytest.approx(MEMORY, rel=0.1)
    assert serving_fit.fit(serving_fit.rows(), "speed_tuning") == pytest.approx(SPEED, rel=0.1)


def test_a_window_keeps_room_for_each_batch_in_flight():
    one, two = (estimate(OSS, words, (0, 35)) for words in ("--no-async-scheduling", ""))
    assert two.memory.request - one.memory.request == 8192 * 18 * 2 * 8 * 64 * 2


@pytest.mark.parametrize(
    ("config", "words", "inner_bytes", "convolution_bytes"),
    [
        ({"model_type": "nemotron_h"}, "", 4, 2),
        ({"model_type": "nemotron_h", "mamba_ssm_cache_dtype": "float16"}, "", 2, 2),
        ({"model_type": "nemotron_h"}, "--mamba-ssm-cache-dtype float16", 2, 2),
        ({"model_type": "kimi_linear"}, "", 4, 2),
        ({"model_type": "kimi_linear"}, "--mamba-ssm-cache-dtype bfloat16", 2, 2),
        ({"model_type": "qwen3_5_moe_text", "mamba_ssm_dtype": "float32"}, "", 4, 2),
        ({"model_type": "qwen3_next", "mamba_ssm_dtype": "float32"}, "", 2, 2),
        ({"model_type": "qwen3_next"}, "--mamba-ssm-cache-dtype float32", 4, 2),
        ({"model_type": "qwen3_next"}, "--mamba-cache-dtype float32", 4, 4),
        ({"model_type": "qwen3_next"}, "--dtype float32", 4, 4),
        ({"model_type": "minimax"}, "--mamba-ssm-cache-dtype float32", 2, 2),
    ],
)
def test_a_recurrent_state_is_as_wide_as_in_vllm(config, words, inner_bytes, convolution_bytes):
    served = ServedModel.of(reading.read(config), config)
    mixer = next(each.mixer for each in served.model.layers if isinstance(each.mixer, Recurrence))
    (stage,) = shard.stages_of(served, deployment.of(parsed(words), H200, 32768))
    inner = mixer.heads * mixer.key_width * mixer.value_width
    expected = inner * inner_bytes + mixer.channels * (mixer.kernel - 1) * convolution_bytes
    assert {kept.state for kept in stage.kept} == {0, expected}
