"""Quantising, on real ranks. Transformers saves the models, and judges the results."""

import json
import os
from functools import partial
from pathlib import Path

import pytest

from engines import weights
from engines.dts.quantizing import layout, output, plan, report, source
from engines.errors import UserError
from tests import published
from tests.engines.dts.ranks import on_ranks, outcomes, torch

safetensors = pytest.importorskip("safetensors.torch")

from engines.dts.workloads import quantize, rounding  # noqa: E402


def quantized(_, folder="out", checkpoint=None, policy="queue", afresh=False, bits=8):
    if checkpoint:
        model = source.checkpoint(Path(checkpoint))
    else:
        model = source.generated(layers=2, experts=4, hidden=128, ffn=512, seed=1)
    quantize.run(plan.of(model, bits), Path(folder), policy=policy, device="cpu", afresh=afresh)


def rows(outcome, what):
    found = filter(None, map(report.read, outcome.printed.splitlines()))
    return [row for kind, row in found if kind == what]


def content(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def handmade(tensors, **config):
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps({"model_type": "qwen3_moe", **config}))
    safetensors.save_file(tensors, "model/model.safetensors")
    return source.checkpoint(Path("model"))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("family", "bits", "options"),
    [
        ("granitemoe", 8, {}),
        ("llama4_text", 8, {}),  # stacks with a row for each input, one of them square
        ("qwen3_moe", 4, {"shard": "40KB"}),
        slow("granitemoe", 8, {"tie_word_embeddings": False, "stacked": True}),
        slow("mixtral", 8, {"stacked": True, "shard": "70KB"}),
        slow("mixtral", 8, {"intermediate_size": 40, "dtype": "float16"}),
        slow("qwen2_moe", 8, {"dtype": "bfloat16"}),
        slow("olmoe", 4, {"stacked": True}),
        slow("deepseek_v3", 8, {}),
    ],
)
def test_transformers_loads_the_result_and_it_computes_the_same(family, bits, options):
    transformers = pytest.importorskip("transformers")
    original = published.tiny(family, "model", **options).float()
    (outcome,) = outcomes(1, quantized, "out", "model", "queue", False, bits)
    loaded, faults = transformers.AutoModelForCausalLM.from_pretrained(
        "out", dtype=torch.float32, output_loading_info=True
    )
    assert not any(faults.values())
    tokens = transformers.AutoTokenizer.from_pretrained("out")(published.PROSE[:40]).input_ids
    with torch.no_grad():
        texts = torch.tensor(tokens).view(-1, 4)
        wanted, found = (model(texts).logits.flatten(0, 1) for model in (original, loaded))
    # A token whose experts were nearly tied may go to others, which changes all that follows it.
    # So the texts are short, and the median counts.
    error = ((found - wanted).norm(dim=1) / wanted.norm(dim=1)).median()
    assert 0 < error < {8: 0.01, 4: 0.12}[bits]
    (result,) = rows(outcome, "result")
    layers = [row["layer"] for row in rows(outcome, "layer")]
    assert layers == [1, 2, 3][family == "deepseek_v3" :]
    assert (result["experts"], result["path"]) == (8 * len(layers), "out")
    assert result["error_percent"] < {8: 0.7, 4: 10}[bits]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_scale_never_spans_outputs_however_a_stack_is_turned(is_transposed):
    loudness = torch.logspace(-3, 0, 64)[:, None]
    both, down = torch.randn(2, 64, 64) * loudness, torch.randn(2, 64, 32) * loudness
    stacks = {"m.mlp.experts.gate_up_proj": both, "m.mlp.experts.down_proj": down}
    handmade({k: v.mT.contiguous() if is_transposed else v for k, v in stacks.items()})
    on_ranks(1, quantized, "out", "model")
    stored = safetensors.load_file(*weights.shards(Path("out")))
    for name, wanted in {"gate": both[1, :32], "up": both[1, 32:], "down": down[1]}.items():
        at = f"m.mlp.experts.1.{name}_proj.weight"
        values = stored[f"{at}_packed"].view(torch.uint8).float() - 128
        found = values * stored[f"{at}_scale"].repeat_interleave(32, dim=1)
        assert ((found - wanted).norm(dim=1) / wanted.norm(dim=1)).max() < 0.01


def test_the_result_is_the_same_on_any_number_of_ranks():
    for world_size, policy in [(1, "queue"), (3, "queue"), (2, "static")]:
        on_ranks(world_size, quantized, str(world_size), None, policy)
    assert len(weights.shards(Path("1"))) > 2
    assert content("1") == content("2") == content("3")


def stopped(_, method, calls):
    """As by a kill, in that call of a method of Path."""
    original, seen = getattr(Path, method), []

    def failing(*args):
        seen.append(args)
        if len(seen) > calls:
            raise KeyboardInterrupt
        return original(*args)

    setattr(Path, method, failing)
    with pytest.raises(KeyboardInterrupt):
        quantized(0)


@pytest.mark.parametrize(("method", "kept"), [("replace", 1), ("rename", 3)])
def test_a_stopped_run_continues_and_redoes_only_what_is_missing_or_damaged(method, kept):
    on_ranks(1, quantized, "whole")
    on_ranks(1, stopped, method, 2)
    assert not Path("out/config.json").exists()
    output.check(Path("out"))
    damaged = min(Path("out").rglob("*.safetensors"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    (outcome,) = outcomes(1, quantized)
    assert sum(row["kept"] for row in rows(outcome, "file")) == kept
    assert content("out") == content("whole")


def refused(_, message, *args):
    with pytest.raises(UserError, match=message):
        quantized(0, *args)


def test_an_earlier_result_is_never_touched():
    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path("out").iterdir()}

    on_ranks(1, quantized)
    before = stamps()
    on_ranks(1, refused, "holds an earlier result", "out", None, "queue", False, 4)
    (again,), (measured,) = (outcomes(1, quantized, "out", None, "queue", x) for x in (False, True))
    assert (len(rows(again, "file")), len(rows(measured, "file"))) == (0, 4)
    assert rows(again, "result") == rows(measured, "result")
    assert stamps() == before


def test_work_for_other_settings_is_not_continued():
    on_ranks(1, stopped, "replace", 2)
    (outcome,) = outcomes(1, quantized, "out", None, "queue", False, 4)
    assert not any(row["kept"] for row in rows(outcome, "file"))
    assert not [*Path("out").glob(".*")]


def under_umask(_, umask):
    os.umask(umask)
    quantized(0)


def test_the_files_follow_the_umask():
    on_ranks(1, under_umask, 0o002)
    assert {path.stat().st_mode & 0o777 for path in Path("out").iterdir()} == {0o664}


def test_a_folder_with_other_files_or_a_result_of_format_1_is_refused():
    Path(output.MANIFEST).write_text('{"bits": 4}')
    with pytest.raises(UserError, match="holds other files"):
        output.check(Path())
    Path(output.MANIFEST).write_text('{"format": 1, "files": []}')
    with pytest.raises(UserError, match="holds an earlier result"):
        output.check(Path())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_error_is_as_reported_and_the_search_lowers_it(bits, dtype):
    helpers = pytest.importorskip("compressed_tensors.compressors.pack_quantized.helpers")
    weight = torch.randn(300, 512, generator=torch.Generator().manual_seed(0)).to(dtype)
    weight[0], weight[1] = 0, weight[1].abs()
    errors = []
    for candidates in (1, 40):
        rounded = rounding.quantize(weight, plan.Scheme(bits, 128, candidates))
        values = helpers.unpack_from_int32(rounded.packed, bits, weight.shape)
        error = values * rounded.scales.float().repeat_interleave(128, dim=1) - weight.float()
        assert rounded.noise == pytest.approx(error.square().sum().item(), rel=1e-3)
        errors.append(error.square().sum(1))
    assert (errors[1] <= errors[0] * 1.0001).all()
    assert errors[1].sum() < errors[0].sum()


EXPERT, ONES = "m.mlp.experts.0.up_proj.weight", torch.ones(2, 32)


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({EXPERT: ONES}, {"quantization_config": {"quant_method": "fp8"}}, "quantised already"),
        ({EXPERT: ONES.to(torch.float8_e4m3fn)}, {}, "quantised already.*F8_E4M3"),
        ({EXPERT: ONES, "m.mlp.experts.1.w.weight_packed": ONES.int()}, {}, "already.*_packed"),
        ({"m.mlp.up_proj.weight": ONES}, {}, "has no experts"),
        ({EXPERT: torch.ones(2, 40)}, {}, "40 inputs, which make no whole groups of 32"),
        ({"m.mlp.experts.gate_up_proj": ONES[None]}, {}, "no down_proj"),
        ({"m.mlp.experts.gate_up_proj": ONES[None]}, {"model_type": "gpt_oss"}, "type gpt_oss"),
        ({EXPERT: ONES}, {"model_type": "granitemoe", "attention_bias": True}, "attention_bias"),
    ],
)
def test_what_cannot_be_done_right_is_refused_by_name(tensors, config, message):
    with pytest.raises(UserError, match=message):
        plan.of(handmade(tensors, **config), 4)


def test_a_weight_that_is_not_finite_is_named():
    handmade({EXPERT: ONES * torch.nan})
    on_ranks(1, refused, f"{EXPERT} holds a value that is not finite", "out", "model")


def test_a_broken_checkpoint_is_named():
    handmade({EXPERT: ONES})
    file = Path("model/model.safetensors")
    for held, message in [(file.read_bytes()[:-1], "is cut short"), (b"version h", "downloaded")]:
        file.write_bytes(held)
        with pytest.raises(UserError, match=message):
            source.checkpoint(Path("model"))
    Path("model/config.json").unlink()
    with pytest.raises(UserError, match=r"config\.json does not exist"):
        source.checkpoint(Path("model"))
    Path("model", weights.INDEX).write_text('{"weight_map": {"a": "b.safetensors"}}')
    with pytest.raises(UserError, match=r"names b\.safetensors, which does not exist"):
        source.checkpoint(Path("model"))


def test_half_a_download_is_no_model():
    Path("model-00002-of-00002.safetensors").touch()
    with pytest.raises(UserError, match="has only 1 of the model's 2 files"):
        weights.shards(Path())


def test_a_name_is_judged_before_its_weights_are_downloaded(monkeypatch):
    Path("hub/models--org--fp8/refs").mkdir(parents=True)
    Path("hub/models--org--fp8/refs/main").write_text("abc")
    (snapshot := Path("hub/models--org--fp8/snapshots/abc")).mkdir(parents=True)
    (snapshot / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    monkeypatch.setenv("HF_HUB_CACHE", "hub")
    monkeypatch.setattr("huggingface_hub.snapshot_download", pytest.fail)
    with pytest.raises(UserError, match="org/fp8 is quantised already"):
        weights.obtain("org/fp8", partial(layout.refuse_by_config, "org/fp8"))


def test_a_mistyped_path_is_not_taken_for_a_name():
    Path("models").mkdir()
    words = ["org/model", "models/typo", "model", "./org/model", "/org/model"]
    assert [weights.is_a_name(word, Path()) for word in words] == [True, False, False, False, False]
