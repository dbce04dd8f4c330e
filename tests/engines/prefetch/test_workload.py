"""Streamed models against mlx-lm's resident ones, on checkpoints that Transformers saves."""

import json
import shutil
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.prefetch import blobs
from engines.prefetch.settings import Settings, Shape
from engines.prefetch.trace_file import TraceFile
from tests import published

prefetch = pytest.importorskip("moetui_prefetch")
mlx_lm = pytest.importorskip("mlx_lm")

import mlx.core as mx  # noqa: E402
from mlx.utils import tree_flatten  # noqa: E402

from engines.prefetch import load  # noqa: E402
from engines.prefetch.workload import extents, generated, loading, packing  # noqa: E402
from engines.prefetch.workload.comparison import Comparison, WrongLogits  # noqa: E402
from engines.prefetch.workload.streaming import Streamer  # noqa: E402

SHAPE = Shape(layers=4, experts=8, top_k=2, hidden=64, ffn=72)
PROMPT = published.PROSE[:30]


@pytest.fixture(autouse=True)
def _as_at_first(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    yield
    prefetch.staging_configure(readers=4, page_cache="keep")


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    return generated.checkpoint(SHAPE, 0, tmp_path_factory.mktemp("blobs"))


def compared(folder, **given):
    settings, loaded = Settings(**{"steps": 12, "cache": 8} | given), loading.lazily(folder)
    streamer = Streamer(loaded, settings, Path("blobs"), copy=False)
    tokenizer, resident = loading.tokenizer(loaded), loading.resident(folder)
    comparison = Comparison(loaded, streamer, tokenizer, settings, resident)
    future = comparison.rehearse(12) if settings.predictor == "perfect" else None
    with prefetch.Trace() as trace:
        for step in range(12):
            streamer.foreseen = future and future[step]
            if not comparison.step(step, trace):
                break
    return TraceFile(trace.path).read_whole().rows()


def quantize(folder, bits_of):
    """As mlx-lm's converter does."""
    loaded = loading.lazily(folder)

    def predicate(path, _):
        return {"group_size": 32, "bits": bits_of(path)}

    model, config = mlx_lm.utils.quantize_model(
        loaded.model, loaded.config, 32, 4, quant_predicate=predicate
    )
    mx.eval(model.parameters())
    (folder / "model.safetensors").unlink()
    mlx_lm.utils.save_model(folder, model)
    mlx_lm.utils.save_config(config, folder / "config.json")


def mixed(path):
    return 6 if "layers.1" in path and "down" in path else 8 if path.endswith("gate") else 3


def generate(model, tokenizer):
    steps = [*mlx_lm.stream_generate(model, tokenizer, PROMPT, max_tokens=8)]
    return [step.token for step in steps], mx.stack([step.logprobs for step in steps])


@pytest.mark.parametrize(
    ("family", "options", "bits_of", "is_copied"),
    [
        ("granitemoe", {"dtype": "bfloat16"}, None, False),
        ("mixtral", {"shard": "100KB"}, None, False),
        ("mixtral", {"stacked": True}, None, False),
        ("olmoe", {"stacked": True}, None, False),
        ("qwen2_moe", {"dtype": "float16"}, None, False),
        ("qwen3_moe", {}, mixed, False),
        ("deepseek_v3", {}, None, False),
        ("deepseek_v3", {"dtype": "bfloat16"}, lambda _: 4, False),
        ("glm4_moe", {"stacked": True}, None, False),
        ("nemotron_h", {"dtype": "bfloat16"}, None, False),  # two matrices to an expert
        ("gpt_oss", {"dtype": "bfloat16"}, None, True),  # gate and up are interleaved
    ],
)
def test_mlx_lm_generates_the_tokens_of_the_resident_model(family, options, bits_of, is_copied):
    published.tiny(family, folder := Path("model"), **options)
    if bits_of:
        quantize(folder, bits_of)
    stride = loading.lazily(folder).stride
    model, tokenizer = load(folder, memory_gib=8 * stride / 2**30)
    (wanted, chances), (found, own) = (
        generate(m, tokenizer) for m in (loading.resident(folder), model)
    )
    assert found == wanted
    assert mx.allclose(own, chances, atol=1e-4)  # as a random model may repeat one token
    assert Path("cache").exists() == is_copied
    (streamer,) = {module.streamer for module in model.modules() if hasattr(module, "streamer")}
    assert streamer.memory.nbytes == 8 * stride
    assert len(streamer.scorers) == len(streamer.routes)
    assert not any("switch" in name for name, _ in tree_flatten(model.parameters()))


def test_the_text_is_that_of_transformers_through_the_chat_template():
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    original = published.tiny("qwen3_moe", folder := Path("model"))
    (folder / "chat_template.jinja").write_text("<{{ messages[0].content }}>")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = torch.tensor([tokenizer.encode(f"<{PROMPT}>")])
    wanted = original.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
    for row in compared(folder, prompt=PROMPT):
        assert row["text"] == tokenizer.decode(wanted[wanted != 2])
        assert row["tokens_per_s"] == pytest.approx(1 / row["step_s"])
        assert row["peak_gib"] > 0


def test_calls_that_are_evaluated_late_still_see_their_own_experts(random_model):
    model, _ = load(random_model, memory_gib=2 * loading.lazily(random_model).stride / 2**30)
    resident, inputs = loading.resident(random_model), [mx.array([[n]]) for n in range(6)]
    outputs = [model(each) for each in inputs]
    assert mx.allclose(mx.stack(outputs), mx.stack([*map(resident, inputs)]), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cache": 2, "cap": 1, "width": 1, "readers": 1, "page_cache": "drop"},
        {"cache": 1000, "cap": 1000, "width": 1000},
        {"batch": 3, "cache": 6, "ahead": 2, "page_cache": "keep"},
        {"cap": 0, "ahead": 9},
        {"predictor": "perfect", "batch": 2, "cap": 4},
    ],
)
def test_both_modes_have_the_same_cache(random_model, settings):
    demand, ahead = compared(random_model, **settings)
    misses = demand["unpredicted"]
    assert demand["bytes_read"] == misses * SHAPE.expert_bytes <= ahead["bytes_read"]
    assert ahead["cached"] == demand["cached"]
    assert sum(ahead[kind] for kind in ("staged", "late", "evicted", "unpredicted")) == misses


@pytest.mark.parametrize("padding", [0, 1])
def test_experts_that_are_read_in_whole_pages_compute_the_same(random_model, monkeypatch, padding):
    """With padding, one file's tensors start at odd bytes."""
    monkeypatch.setattr(extents, "_MOST_PADDING", 2)
    for number, path in enumerate(sorted(Path(shutil.copytree(random_model, "m")).glob("model*"))):
        content = path.read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        header = content[8:end] + b" " * (-end % 8 + 8 * number + padding * (number == 1))
        path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    demand, _ = compared(Path("m"))
    assert demand["bytes_read"] > demand["unpredicted"] * SHAPE.expert_bytes
    layers = extents.layout(loading.lazily(Path("m")), "bypass").extents
    is_aligned = [all(e[1] % 4096 == 0 for own in layers[n] for e in own) for n in range(4)]
    assert is_aligned == [True, not padding, True, True]


def test_the_comparison_would_notice_a_wrong_expert(random_model, monkeypatch):
    right = extents.of
    monkeypatch.setattr(extents, "of", lambda m: {n: own[::-1] for n, own in right(m).items()})
    with pytest.raises(WrongLogits):
        compared(random_model)


def test_recall_grows_with_width_and_beats_chance(random_model):
    recalls = [compared(random_model, width=width)[1]["recall"] for width in (2, 4, 8)]
    assert 2 / 8 < recalls[0] < recalls[1] < recalls[2] == 1


def test_perfect_prediction_wastes_nothing(random_model):
    _, perfect = compared(random_model, predictor="perfect")
    assert (perfect["recall"], perfect["unpredicted"], perfect["bytes_wasted"]) == (1, 0, 0)


def test_an_expert_lies_at_its_number_times_the_stride(random_model):
    folder = packing.packed(random_model, Path("blobs"))
    index = json.loads((folder / "blob_index.json").read_text())
    (up,) = (tensor for tensor in index["tensors"] if tensor["name"] == "up_proj.weight")
    weights = mx.load(str(random_model / "model-1.safetensors"))
    stored = (folder / "layer01.blob").read_bytes()[3 * index["stride"] + up["offset"] :]
    wanted = weights["model.layers.1.block_sparse_moe.experts.3.w3.weight"]
    assert stored[: up["nbytes"]] == bytes(wanted.view(mx.uint8))
    assert (index["format"], index["stride"], index["num_experts"]) == (1, 7 * 4096, 8)


def test_a_changed_checkpoint_gets_new_blobs_and_damaged_ones_are_named(random_model):
    model = Path(shutil.copytree(random_model, "model"))
    first = packing.packed(model, Path("blobs"))
    assert packing.packed(model, Path("blobs")) == first
    (model / "model-0.safetensors").touch()
    assert packing.packed(model, Path("blobs")) != first
    (first / "layer02.blob").write_bytes(b"short")
    with pytest.raises(UserError, match=r"layer02\.blob has 5 bytes"):
        blobs.read_index(first)
    for index, message in (({"format": 2}, "newer"), ({}, "not from moetui")):
        (first / "blob_index.json").write_text(json.dumps(index))
        with pytest.raises(UserError, match=message):
            blobs.read_index(first)


@pytest.mark.parametrize("bits_of", [None, mixed])
def test_blobs_give_the_same_text_once_their_checkpoint_is_gone(bits_of):
    published.tiny("qwen3_moe", folder := Path("model"))
    if bits_of:
        quantize(folder, bits_of)
    wanted, chances = generate(*load(folder))
    made = packing.packed(folder, Path("blobs"))
    shutil.rmtree(folder)
    found, own = generate(*load(made))
    assert (found, mx.array_equal(own, chances)) == (wanted, True)


def test_blobs_of_the_first_release_still_run(random_model):
    """It called each block `mlp`, gave no number of KV heads, and had no exceptions."""
    folder, tokens = packing.packed(random_model, Path("blobs")), mx.array([[3, 4, 5]])
    index = json.loads((folder / blobs.INDEX).read_text())
    del index["exceptions"], index["config"]["num_key_value_heads"]
    (folder / blobs.INDEX).write_text(json.dumps(index))
    mx.eval(others := mx.load(path := str(folder / blobs.OTHER_WEIGHTS)))
    mx.save_safetensors(path, {k.replace("block_sparse_moe", "mlp"): v for k, v in others.items()})
    assert mx.allclose(load(folder)[0](tokens), loading.resident(random_model)(tokens), atol=1e-5)


def test_compressed_tensors_that_mlx_lm_would_misread_are_refused():
    groups = {"experts": {"weights": {"num_bits": 8, "group_size": 32, "symmetric": True}}}
    config = {"quantization_config": {"format": "pack-quantized", "config_groups": groups}}
    Path("config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="stream the original model"):
        load(".")


def test_a_checkpoint_that_cannot_run_is_named(random_model):
    model = Path(shutil.copytree(random_model, "model"))
    path, config = model / "model-1.safetensors", model / "config.json"
    weights = mx.load(str(random_model / path.name))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"model-1\.safetensors is cut short"):
        load(model)
    mx.save_safetensors(str(path), {k: v for k, v in weights.items() if "experts.2.w1" not in k})
    with pytest.raises(UserError, match=r"has no .*layers\.1.*experts\.2\.w1"):
        load(model)
    config.write_text(config.read_text().replace("mixtral", "unheard_of"))
    with pytest.raises(UserError, match="of type unheard_of"):
        load(model)
