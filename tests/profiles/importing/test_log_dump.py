from pathlib import Path

import pytest

from engines.errors import UserError
from profiles.importing.writing import write
from profiles.kinds.train import log_dump
from tests.support import DATA, moetui_json

HEALTHY = (DATA / "logs/megatron/healthy_pp2.log").read_text()
OLD = {
    "add_bias_linear": False,
    "bf16": True,
    "data_parallel_size": 8,
    "encoder_num_layers": 8,
    "expert_model_parallel_size": 4,
    "global_batch_size": 64,
    "hf_token": "hf_abcdefghijklmnopqrstuvwxyz",
    "hidden_size": 512,
    "max_position_embeddings": 128,
    "micro_batch_size": 1,
    "moe_grouped_gemm": False,
    "moe_layer_freq": [0, 1, 1, 1, 1, 1, 1, 1],
    "moe_router_topk": 2,
    "moe_token_dispatcher_type": "alltoall_seq",
    "norm_epsilon": 1e-06,
    "num_attention_heads": 8,
    "num_experts": 8,
    "num_layers": 8,
    "params_dtype": "torch.bfloat16",
    "pipeline_model_parallel_size": 2,
    "retro_add_retriever": False,
    "seq_length": 128,
    "use_mcore_models": True,
    "world_size": 16,
}


def dump(values):
    entries = "".join(f"  {name} {'.' * (48 - len(name))} {v}\n" for name, v in values.items())
    return f"{'-' * 24} arguments {'-' * 24}\n{entries}{'-' * 20} end of arguments {'-' * 21}\n"


def imported(text):
    Path("run.log").write_text(text)
    assert log_dump.is_log(Path("run.log"))
    return log_dump.read(Path("run.log"))


def checked(found):
    (profile,) = write(found, Path("out"))
    return moetui_json("check", profile)[0]


def test_a_real_log_gives_a_profile_with_the_same_layout():
    verdict = checked(imported(HEALTHY))
    assert (verdict["world_size"], verdict["microbatches"]) == (2, 4)
    assert verdict["layers"] == [[2], [2]]
    assert "--disable-bias-linear" in verdict["args"]


@pytest.mark.parametrize(
    "disturb",
    [
        lambda line: f" 0: [default0]:{line}\r\n",
        lambda line: f"{line}\n3: node:1:1 [0] NCCL INFO Channel 00 : 1 -> 2\n",
        lambda line: f"{line}[W1225 13:46:38.7 socket.cpp:207] no hostname\n\n",
        lambda line: f"\x1b[36m(Trainer pid=7)\x1b[0m {line}\n",
    ],
    ids=["prefixed", "interleaved", "glued", "coloured"],
)
def test_other_output_changes_nothing(disturb):
    disturbed = imported("".join(map(disturb, HEALTHY.splitlines())))
    assert disturbed.launches[0].args == imported(HEALTHY).launches[0].args


def test_an_older_megatron():
    found = imported(dump(OLD))
    verdict, args = checked(found), " ".join(found.launches[0].args)
    assert (verdict["world_size"], verdict["dp"], verdict["expert_dp"]) == (16, 8, 2)
    for words in ("--norm-epsilon 1e-06", "--no-moe-grouped-gemm", "freq [0,1,1,1,1,1,1,1]"):
        assert words in args
    assert found.left_out[1:] == [
        "run.log:1: Megatron 0.21 has no flag for hf_token, use_mcore_models",
        "run.log:1: Megatron 0.21 would not take the value of moe_token_dispatcher_type",
    ]


def test_the_last_whole_dump_counts():
    found = imported(dump(OLD) + dump(OLD | {"world_size": 32}) + dump(OLD)[:400])
    assert (found.launches[0].world_size, found.launches[0].where) == (32, "run.log:27")


@pytest.mark.parametrize(
    ("text", "problem"),
    [(dump(OLD)[:400], "cut short"), (dump(OLD | {"world_size": "many"}), "world_size")],
)
def test_an_unusable_dump(text, problem):
    with pytest.raises(UserError, match=problem):
        imported(text)


def test_other_files_are_not_logs():
    Path("a.sh").write_text("echo '------ arguments ------'\ntorchrun train.py\n")
    assert not any(map(log_dump.is_log, [Path("a.sh"), Path("absent"), Path()]))
