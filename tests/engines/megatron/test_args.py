import pytest

from engines.jobs.words import Expand
from engines.megatron import layout, patterns
from engines.megatron.args import MegatronArgs
from engines.megatron.trainer import sizes, support

SMALL = "--num-layers 6 --hidden-size 8 --num-attention-heads 2 --seq-length 4 --lr 1"
SMALL += " --train-iters 1 --micro-batch-size 2"


def parse(text):
    return MegatronArgs(text.split())


def test_values_are_typed_and_unset_flags_have_their_defaults():
    args = parse("--num-layers=8 --lr 1e-4 --swiglu --moe-aux-loss-coeff 0.1 0.2 --seed -1 --odd a")
    assert (args.num_layers, args.lr, args.swiglu, args.seed) == (8, 1e-4, True, -1)
    assert args.moe_aux_loss_coeff == (0.1, 0.2)
    assert (args.tensor_model_parallel_size, args.bf16, args.hidden_size) == (1, False, None)
    assert (args.given["odd"], args.findings) == (["a"], [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--num-layers 1.5", "--num-layers must be a whole number, not '1.5'"),
        ("--num-layers", "--num-layers takes one value, not 0"),
        ("--swiglu true", "--swiglu takes no value, but has 'true'"),
        ("--normalization rms", "--normalization must be one of LayerNorm, RMSNorm, not 'rms'"),
    ],
)
def test_unreadable_values(text, message):
    assert [(f.severity, f.message) for f in parse(text).findings] == [("error", message)]


def test_the_last_of_a_repeated_flag_counts():
    args = parse("--seed 1 --seed 2")
    assert (args.seed, [f.rule for f in args.findings]) == (2, ["repeated-flag"])


def test_a_variable_is_not_judged():
    assert MegatronArgs(["--seed", Expand("$SLURM_JOB_ID")]).findings == []


@pytest.mark.parametrize(
    ("text", "value"), [("2", 2), ("([0]*1+[1]*2)*2", [0, 1, 1] * 2), ("2*[1,0]", [1, 0, 1, 0])]
)
def test_layer_patterns(text, value):
    assert patterns.moe_layer_freq(text) == value


@pytest.mark.parametrize("text", ["__import__('os')", "[1]*10**9", "[1]*99999999999", "[[1]]", "["])
def test_layer_patterns_are_not_programs(text):
    with pytest.raises(ValueError, match="moe-layer-freq"):
        patterns.moe_layer_freq(text)


def test_embedding_and_loss_count_towards_virtual_stages():
    args = parse(
        "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1"
        " --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split"
    )
    assert layout.virtual_stages(args, layers=8) == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tensor-model-parallel-size 3", "4 ranks are not divisible by TP 3 x PP 1"),
        ("--global-batch-size 12", "global batch 12 is not divisible by micro-batch 2 x DP 4"),
        ("--pipeline-model-parallel-size 0", "must be at least 1, not 0"),
        ("--num-layers-per-virtual-pipeline-stage 4", "6 layers are not divisible"),
    ],
)
def test_the_trainer_quotes_the_sizes_that_do_not_fit(flags, message):
    with pytest.raises(ValueError, match=message):
        sizes.derive(parse(f"{SMALL} {flags}"), world_size=4)


def test_flags_that_the_trainer_cannot_honour():
    args = parse(f"{SMALL} --fp16 --optimizer sgd --transformer-impl local --save x --odd")
    assert support.not_honoured(args) == {
        "fp16": "left off",
        "optimizer": "adam is used instead",
        "save": "no checkpoints are read or written",
        "odd": "unknown to the built-in trainer",
    }
