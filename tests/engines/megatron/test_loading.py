"""A launch against the checkpoint that it loads, and the disk that it saves to."""

import io
import os
import pickle
import shutil
import zipfile
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path

import pytest

from engines.megatron import checker, paths, space
from engines.megatron.loading import pickles
from tests.engines.megatron.test_checker import run_with

ARGS = {
    "num_layers": 16,
    "hidden_size": 1536,
    "num_attention_heads": 16,
    "num_experts": 8,
    "swiglu": True,
    "qk_layernorm": False,
    "group_query_attention": False,
    "tensor_model_parallel_size": 1,
    "pipeline_model_parallel_size": 1,
    "optimizer": "adam",
    "use_distributed_optimizer": True,
}
SCHEDULER = {"max_lr": 1e-4, "min_lr": 0.0, "lr_decay_steps": 6400, "wd_incr_steps": 6400}
RESUME = "--load ckpt --use-distributed-optimizer"


def saved(*files, sharding="dp_reshardable", scheduler=SCHEDULER, **args):
    """As torch.save writes it: a stored zip file whose first entry is the pickle."""
    state = {"args": Namespace(**ARGS | args), "opt_param_scheduler": scheduler}
    state["content_metadata"] = {"distrib_optim_sharding_type": sharding}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        entry = zipfile.ZipInfo("archive/data.pkl")
        entry.extra = b"FB\x02\x00ZZ"
        archive.writestr(entry, pickle.dumps([state] if "distcp" in files[0] else state, 2))
    place = Path("ckpt/iter_0000050")
    for name in files:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content.getvalue())
    if not files[0].startswith("mp_rank"):
        (place / ".metadata").write_bytes(pickle.dumps(["__0_0.distcp"]))
        (place / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
        (place / "__0_0.distcp").write_bytes(content.getvalue())
    Path("ckpt/latest_checkpointed_iteration.txt").write_text("50")


def findings(run):
    return paths.of_launch(run, Path.cwd())


@pytest.mark.parametrize("holder", ["common.pt", "__0_0.distcp"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("", []),
        ("--expert-model-parallel-size 4", []),
        ("--num-layers 8", ["error checkpoint-model"]),
        ("--num-experts 16", ["error checkpoint-model"]),
        ("--num-experts 16 --kestrel-experts", ["warning checkpoint-model"]),
        ("--finetune --hidden-size 2048", ["error checkpoint-model"]),
        ("--finetune --num-layers 20", ["error checkpoint-model"]),
        ("--finetune --num-layers 8", []),
        ("-swiglu", ["error checkpoint-model"]),
        ("--qk-layernorm", ["error checkpoint-model"]),
        ("--qk-layernorm --dist-ckpt-strictness log_all", ["warning checkpoint-model"]),
        ("--group-query-attention --num-query-groups 4", ["error checkpoint-model"]),
        ("--train-iters 200", ["error checkpoint-schedule"]),
        ("--train-iters 200 --kestrel-schedule", ["warning checkpoint-schedule"]),
        ("--global-batch-size 128", ["error checkpoint-schedule"]),
        ("--global-batch-size 128 --train-iters 50", []),
        ("--lr 2e-4 --finetune", []),
        ("--lr 2e-4 --use-checkpoint-opt_param-scheduler", []),
        ("--pipeline-model-parallel-size 2", ["error checkpoint-optimizer"]),
        ("--pipeline-model-parallel-size 2 --no-load-optim", []),
        ("-use-distributed-optimizer", ["error checkpoint-optimizer"]),
        ("--optimizer sgd", ["error checkpoint-optimizer"]),
        ("--ckpt-format torch", ["error checkpoint-layout"]),
    ],
)
def test_what_does_not_suit_is_found_and_its_fix_mends_it(holder, changes, expected):
    saved(holder)
    run = run_with(f"{RESUME} {changes}")
    assert [f"{f.severity} {f.rule}" for f in findings(run)] == expected
    for finding in findings(run):
        mended = run.changed(finding.fix)
        assert (checker.check(mended).ok, findings(mended)) == (True, [])


def test_the_sizes_that_a_converter_wrote_only_warn():
    saved("common.pt", scheduler=None, num_experts=None)
    (finding,) = findings(run_with(f"{RESUME} --finetune"))
    assert (finding.severity, "upcycling" in finding.message) == ("warning", True)


def test_a_fully_reshardable_optimizer_takes_any_layout():
    saved("common.pt", sharding="fully_reshardable")
    assert findings(run_with(f"{RESUME} --pipeline-model-parallel-size 2")) == []


@pytest.mark.parametrize(
    ("ranks", "sizes", "fix"),
    [
        (["00_000", "00_001"], {"pipeline_model_parallel_size": 2}, {"pipeline": "2"}),
        (["00_000", "00_001"], {}, {"expert": "2"}),
        (["00", "01"], {"tensor_model_parallel_size": 2}, {"tensor": "2"}),
    ],
)
def test_a_file_for_each_rank_cannot_be_resharded(ranks, sizes, fix):
    saved(*(f"mp_rank_{rank}/model_optim_rng.pt" for rank in ranks), **sizes)
    run = run_with(f"{RESUME} --ckpt-format torch")
    (finding,) = findings(run)
    assert {
        f"megatron.{k}-model-parallel-size": v for k, v in fix.items()
    }.items() <= finding.fix.items()
    mended = run.changed(finding.fix)
    assert (checker.check(mended).ok, findings(mended)) == (True, [])


class Acts:
    def __reduce__(self):
        return os.mkdir, ("acted",)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_is_read_and_never_run(protocol):
    shared = [1, 2.5, None, True, 2**70]
    data = {"act": Acts(), "args": Namespace(a=shared, b=shared), "order": OrderedDict(x=(1, "y"))}
    read = pickles.read(io.BytesIO(pickle.dumps(data, protocol)))
    assert read == {"act": {}, "args": {"a": shared, "b": shared}, "order": {"x": [1, "y"]}}
    assert not Path("acted").exists()


@pytest.mark.parametrize(
    "content", [b"x", b"PK\x03\x04data.pkl.argparse\nNamespace", b"data.pklargparse\nNamespace"]
)
def test_metadata_that_cannot_be_read_says_nothing(content):
    saved("common.pt")
    Path("ckpt/iter_0000050/common.pt").write_bytes(content)
    assert [
        f for f in findings(run_with(f"{RESUME} --num-layers 8")) if f.rule != paths.DAMAGED
    ] == []


def test_a_disk_that_cannot_hold_the_checkpoints(monkeypatch):
    run = run_with("--save ckpt --save-interval 10")
    each = space.checkpoint_bytes(run)
    assert each == 14 * checker.check(run).shape.params_total

    def with_room(count):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: Namespace(free=int(count * each)))
        return findings(run)

    assert with_room(10) == []
    (finding,) = with_room(4.5)
    assert (finding.rule, finding.fix) == ("save-space", {"megatron.save-interval": "25"})
    assert findings(run.changed(finding.fix)) == []


@pytest.mark.parametrize("typed", ["web_text_document.bin", "web", "Web_Text_Document"])
def test_data_that_is_nearly_named(typed):
    for suffix in ("bin", "idx"):
        Path(f"web_text_document.{suffix}").touch()
    (finding,) = findings(run_with(f"-mock-data --data-path 0.5 {typed}"))
    assert finding.fix == {"megatron.data-path": "0.5 web_text_document"}
