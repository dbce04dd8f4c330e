"""The quantising workload, on real ranks."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from engines.dts import checkpoints
from engines.errors import UserError
from tests.engines.dts.ranks import on_ranks, outcomes, torch

safetensors = pytest.importorskip("safetensors.torch")

from engines.dts.workloads import int8, quantize, sources  # noqa: E402


def weights(*shape, dtype=torch.bfloat16):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) ** 3).to(dtype)


def checkpoint():
    """Named as Mixtral, Qwen, Llama 4 and Switch name them, in two files and once more in one."""
    files = {
        "a.safetensors": {
            **{
                f"l.0.block_sparse_moe.experts.{n}.w1.weight": weights(70 + n, 600)
                for n in range(5)
            },
            "l.0.block_sparse_moe.experts.0.w1.bias": weights(70),
            "l.0.block_sparse_moe.gate.weight": weights(5, 600),
            "l.0.mlp.shared_experts.up_proj.weight": weights(4, 4),
        },
        "b.safetensors": {
            "l.0.block_sparse_moe.experts.4.w2.weight": torch.zeros(3, 4),
            "l.1.feed_forward.experts.gate_up_proj": weights(3, 8, 16, dtype=torch.float16),
            "l.2.mlp.experts.expert_0.wi.weight": weights(4, 9),
            "l.2.positions": torch.arange(4),
        },
    }
    Path("model").mkdir()
    for name, tensors in {**files, "consolidated.safetensors": files["a.safetensors"]}.items():
        safetensors.save_file(tensors, f"model/{name}")
    index = {"weight_map": {key: name for name, tensors in files.items() for key in tensors}}
    Path("model", checkpoints.INDEX).write_text(json.dumps(index))
    return files["a.safetensors"] | files["b.safetensors"]


def quantized(_, output, policy):
    shards = [*map(sources.StoredShard, checkpoints.shards(Path("model")))]
    shards.append(sources.GeneratedShard(layers=2, experts=3, hidden=32, ffn=48, seed=1))
    quantize.run(shards, Path(output), policy=policy, candidates=12, device="cpu")


def test_the_result_is_right_and_the_same_on_any_number_of_ranks():
    original, results = checkpoint(), []
    for world_size, policy in [(1, "queue"), (2, "queue"), (4, "queue"), (2, "static")]:
        first, *_ = outcomes(world_size, quantized, "out", policy)
        assert "Quantised 16 experts" in first.printed
        results.append({path.name: path.read_bytes() for path in Path("out").iterdir()})
    assert all(result == results[0] for result in results)

    stored = {}
    for shard in checkpoints.shards(Path("out")):
        stored |= safetensors.load_file(shard)
    for name, weight in original.items():
        if ".experts." not in name or name.endswith("bias"):
            assert torch.equal(stored[name], weight)
            continue
        assert stored[name].dtype == torch.int8
        error = stored[name] * stored[f"{name}_scale"] - weight.float()
        assert error.norm() <= 0.03 * weight.float().norm()


def generated(_, umask=0o022, is_broken=False):
    os.umask(umask)
    shards = [sources.GeneratedShard(layers=1, experts=2, hidden=4, ffn=4, seed=is_broken)]
    if is_broken:
        safetensors.save_file({"experts.0.w.weight": torch.full((2, 2), torch.nan)}, "nan")
        shards.append(sources.StoredShard(Path("nan")))
    with pytest.raises(RuntimeError, match="not finite") if is_broken else nullcontext():
        quantize.run(shards, Path("out"), policy="queue", candidates=2, device="cpu")
    return {
        path.name: (path.stat().st_mode & 0o777, path.read_bytes())
        for path in Path("out").iterdir()
    }


def test_a_run_that_fails_leaves_the_earlier_result():
    assert on_ranks(1, generated) == on_ranks(1, generated, 0o022, True)


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_the_files_follow_the_umask(umask, mode):
    (found,) = on_ranks(1, generated, umask)
    assert [each for each, _ in found.values()] == [mode] * 3


def test_a_result_replaces_all_of_the_earlier_one_and_what_a_kill_left():
    checkpoint()
    on_ranks(1, quantized, "out", "queue")
    Path("out/config.json").touch()
    Path("out", f"{checkpoints.STAGING}0").mkdir()
    checkpoints.check_output(Path("out"), checkpoints.shards(Path("model")))
    (found,) = on_ranks(1, generated)
    assert {*found} == {"config.json", "model.safetensors", checkpoints.INDEX, checkpoints.MANIFEST}


def test_another_tools_manifest_makes_no_folder_a_result():
    Path(checkpoints.MANIFEST).write_text('{"bits": 4}')
    with pytest.raises(UserError, match="holds other files"):
        checkpoints.check_output(Path(), [])


def test_the_search_beats_plain_rounding_and_is_worse_on_no_row():
    rows = weights(40, 4096, dtype=torch.float32)
    plain = rows.abs().amax(1, keepdim=True) / 127
    values, scales = int8.quantize(rows, 400)
    searched = (values * scales - rows).square().sum(1)
    rounded = ((rows / plain).round() * plain - rows).square().sum(1)
    assert (searched <= rounded).all()
    assert searched.sum() < rounded.sum()
    assert (values.abs().amax(1) == 127).all()


def test_files_that_cannot_be_quantised():
    Path("cut.safetensors").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=r"cut\.safetensors is not a whole safetensors file"):
        sources.StoredShard(Path("cut.safetensors"))
    safetensors.save_file({"experts.0.w.weight": torch.ones(2, 2, dtype=torch.int8)}, "done")
    with pytest.raises(UserError, match="quantised already"):
        sources.StoredShard(Path("done"))
    safetensors.save_file({"mlp.weight": torch.ones(2, 2)}, "dense")
    with pytest.raises(UserError, match="has no experts"):
        quantize.run(
            [sources.StoredShard(Path("dense"))], Path("out"), policy="", candidates=1, device=""
        )
    assert not Path("out").exists()


def test_only_an_earlier_result_is_replaced():
    checkpoint()
    shards = checkpoints.shards(Path("model"))
    with pytest.raises(UserError, match="holds the checkpoint"):
        checkpoints.check_output(Path("model"), shards)
    with pytest.raises(UserError, match="holds other files"):
        checkpoints.check_output(Path(), shards)
    Path("model", checkpoints.MANIFEST).write_text('{"files": ["a.safetensors", "../outside"]}')
    Path("outside").touch()
    assert checkpoints.files_of_result(Path("model")) == [Path("model/a.safetensors")]
    Path("model/b.safetensors").unlink()
    with pytest.raises(UserError, match=r"names b\.safetensors, which does not exist"):
        checkpoints.shards(Path("model"))
