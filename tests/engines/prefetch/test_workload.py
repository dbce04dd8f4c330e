import json
import shutil
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.prefetch import architecture, blobs
from engines.prefetch.settings import Settings, Shape
from engines.prefetch.trace_file import TraceFile
from tests.support import DATA

prefetch = pytest.importorskip("moetui_prefetch")

import mlx.core as mx  # noqa: E402

from engines.prefetch.workload import packing, sources  # noqa: E402
from engines.prefetch.workload.comparison import Comparison  # noqa: E402
from engines.prefetch.workload.experts import InMemory, Streamed, by_gate  # noqa: E402
from engines.prefetch.workload.model import Decoder, Model  # noqa: E402

CHECKPOINTS = DATA / "prefetch"
EXPECTED = json.loads((CHECKPOINTS / "expected.json").read_text())
SHAPE = Shape(layers=4, experts=8, top_k=2, hidden=64, ffn=72)


@pytest.fixture(autouse=True)
def _as_at_first():
    yield
    prefetch.staging_configure(readers=4, page_cache="keep")


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return packing.packed(sources.generated(SHAPE, 0), tmp_path_factory.mktemp("blobs"))


def compared(folder, **settings):
    comparison = Comparison(folder, Settings(**{"steps": 12, "cache": 8} | settings))
    with prefetch.Trace() as trace:
        for step in range(12):
            comparison.step(step, trace)
    return comparison, *TraceFile(trace.path).read_whole().rows()


def copy_of(name):
    return Path(shutil.copytree(CHECKPOINTS / name, name))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "tokens"])
def test_a_streamed_checkpoint_gives_the_logits_of_its_own_library(name):
    folder = packing.packed(sources.checkpoint(CHECKPOINTS / name), Path("blobs"))
    index = blobs.read_index(folder)
    model = Model(architecture.of(index.config), sources.load(folder / blobs.OTHER_WEIGHTS))
    streamed = Streamed(folder, index, Settings(cache=4), by_gate(model, index.layers, 2))
    decoder = Decoder(model, streamed, batch=2, seed=0)
    for gen, tokens in enumerate(zip(*EXPECTED["tokens"], strict=True)):
        decoder.tokens = mx.array(tokens)
        logits = decoder.step(gen)
    assert mx.allclose(logits, mx.array(EXPECTED[name]), atol=2e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cache": 2, "cap": 1, "width": 1, "readers": 1, "page_cache": "drop"},
        {"cache": 1000, "cap": 1000, "width": 1000},
        {"batch": 3, "cache": 6, "ahead": 2, "page_cache": "keep"},
        {"cap": 0, "ahead": 9},
        {"cache": 9},
        {"predictor": "perfect", "batch": 2, "cap": 4},
    ],
)
@pytest.mark.slow
def test_streaming_is_identical_to_the_model_in_memory(generated, settings):
    comparison, demand, ahead = compared(generated, **settings)
    assert {*comparison.digests.values()} == {comparison.digest_in_memory()}
    misses = demand["unpredicted"]
    assert demand["bytes_read"] == misses * comparison.index.stride
    assert ahead["bytes_read"] >= demand["bytes_read"]
    assert ahead["cached"] == demand["cached"]  # prefetching never displaces what is cached
    assert sum(ahead[kind] for kind in ("staged", "late", "evicted", "unpredicted")) == misses


def test_the_comparison_would_notice_a_wrong_expert(generated, monkeypatch):
    right = InMemory.get
    monkeypatch.setattr(InMemory, "get", lambda *args: right(*args)[::-1])
    comparison, *_ = compared(generated)
    assert comparison.digest_in_memory() not in comparison.digests.values()


def test_recall_grows_with_width_and_beats_chance(generated):
    recalls = [compared(generated, width=width)[2]["recall"] for width in (2, 4, 8)]
    assert 2 / 8 < recalls[0] < recalls[1] < recalls[2] == 1


def test_perfect_prediction_wastes_nothing_and_looking_further_meets_evictions(generated):
    _, _, perfect = compared(generated, predictor="perfect")
    assert (perfect["recall"], perfect["unpredicted"], perfect["bytes_wasted"]) == (1, 0, 0)
    assert compared(generated, ahead=3, width=8, cap=8, cache=14)[2]["evicted"] > 0


def test_an_expert_lies_at_its_number_times_the_stride():
    folder = packing.packed(sources.checkpoint(CHECKPOINTS / "mixtral"), Path("blobs"))
    index = json.loads((folder / "blob_index.json").read_text())
    (up,) = (tensor for tensor in index["tensors"] if tensor["name"] == "up_proj.weight")
    weights = sources.load(CHECKPOINTS / "mixtral/model.safetensors")
    stored = (folder / "layer01.blob").read_bytes()[3 * index["stride"] + up["offset"] :]
    assert stored[: up["nbytes"]] == bytes(
        weights["model.layers.1.block_sparse_moe.experts.3.w3.weight"]
    )
    assert (index["format"], index["stride"], index["num_experts"]) == (1, 4096, 4)


def test_shards_give_the_same_blobs_and_a_changed_checkpoint_new_ones():
    folder = copy_of("mixtral")
    whole = packing.packed(sources.checkpoint(folder), Path("blobs"))
    assert packing.packed(sources.checkpoint(folder), Path("blobs")) == whole
    weights = [*sources.load(CHECKPOINTS / "mixtral/model.safetensors").items()]
    (folder / "model.safetensors").rename(folder / "consolidated.safetensors")
    for shard in (0, 1):
        mx.save_safetensors(str(folder / f"model-{shard}.safetensors"), dict(weights[shard::2]))
    sharded = packing.packed(sources.checkpoint(folder), Path("blobs"))
    assert sharded != whole
    assert (sharded / "layer01.blob").read_bytes() == (whole / "layer01.blob").read_bytes()


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        ("layers.1.block_sparse_moe.experts.2.w1", "expert 2 of layer 1 is missing, or has other"),
        ("layers.0.block_sparse_moe.experts.1.", "expert 1 of layer 0 is missing"),
        ("layers.1.block_sparse_moe.experts.3.", "layer 1 has 3 experts, not 4"),
        ("experts", "no .safetensors file with experts"),
    ],
)
def test_a_checkpoint_with_a_part_missing_leaves_no_blobs(dropped, message):
    folder = copy_of("mixtral")
    weights = sources.load(CHECKPOINTS / "mixtral/model.safetensors")
    kept = {name: weight for name, weight in weights.items() if dropped not in name}
    mx.save_safetensors(str(folder / "model.safetensors"), kept)
    with pytest.raises(UserError, match=message):
        packing.packed(sources.checkpoint(folder), Path("blobs"))
    assert not [*Path().glob("blobs/*"), *Path().glob("blobs/.*")]


@pytest.mark.parametrize("keep", [0, 100, -100])
def test_a_download_that_was_cut_short_is_named(keep):
    path = copy_of("mixtral") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match=r"cannot read mixtral/model\.safetensors"):
        packing.packed(sources.checkpoint(path.parent), Path("blobs"))


def test_damaged_blobs_are_named(generated):
    folder = Path(shutil.copytree(generated, "blobs"))
    (folder / "layer02.blob").write_bytes(b"short")
    with pytest.raises(UserError, match=r"layer02\.blob has 5 bytes"):
        blobs.read_index(folder)
    for index, message in (({"format": 2}, "newer"), ({"format": 1}, "damaged"), ({}, "not from")):
        (folder / "blob_index.json").write_text(json.dumps(index))
        with pytest.raises(UserError, match=message):
            blobs.read_index(folder)
