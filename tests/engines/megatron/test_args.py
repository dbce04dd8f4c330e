import pytest

from engines.jobs.words import Expand
from engines.megatron import layer_patterns
from engines.megatron.args import MegatronArgs
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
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
    assert (args.given["odd"], [f.rule for f in args.findings]) == (["a"], ["unknown-flag"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--num-layers 1.5", "--num-layers must be a whole number, not '1.5'"),
        ("--num-layers", "--num-layers takes one value, not 0"),
        ("--num-layers x --num-layers=2 y", "--num-layers must be a whole number, not 'x'"),
        ("stray --swiglu", "'stray' belongs to no flag"),
        ("--seed=1 2", "'2' belongs to no flag"),
        ("--lr -1e-3", "--lr takes one value, not 0"),
        ("--fp8-margin wide", "--fp8-margin must be a whole number, not 'wide'"),
        ("--swiglu true", "--swiglu takes no value, but has 'true'"),
        ("--normalization rms", "--normalization must be one of LayerNorm, RMSNorm, not 'rms'"),
    ],
)
def test_unreadable_values(text, message):
    assert parse(text).errors[0] == message


def test_the_last_of_a_repeated_flag_counts():
    args = parse("--seed 1 --seed 2")
    assert (args.seed, [f.rule for f in args.findings]) == (2, ["repeated-flag"])


def test_a_variable_is_not_judged():
    args = MegatronArgs(["--seed", Expand("$SLURM_JOB_ID"), Expand("--lr=$LR")])
    assert (args.findings, args.undecided) == ([], {"seed", "lr"})
    with pytest.raises(Undecided):
        _ = args.seed


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("num-expert", "num-experts"),
        ("num_layers", "num-layers"),
        ("Sequence-Parallel", "sequence-parallel"),
        ("tensor-model-paralel-size", "tensor-model-parallel-size"),
        ("moe-router-top-k", "moe-router-topk"),
        ("global-batch", "global-batch-size"),
        ("use-ascend-mc2", None),
    ],
)
def test_a_likely_typo_gets_a_suggestion(typed, meant):
    value = True if meant == "sequence-parallel" else "2"
    (finding,) = parse(f"--{typed}" + " 2" * (value is not True)).findings
    assert (finding.severity, finding.rule) == ("warning", "unknown-flag")
    assert finding.fix == ({f"megatron.{typed}": None, f"megatron.{meant}": value} if meant else {})


def test_a_real_flag_that_is_not_modelled_passes_in_silence():
    assert parse("--log-timers-to-tensorboard --attention-backend flash").findings == []


@pytest.mark.parametrize(
    ("text", "value"), [("2", 2), ("([0]*1+[1]*2)*2", [0, 1, 1] * 2), ("2*[1,0]", [1, 0, 1, 0])]
)
def test_layer_patterns(text, value):
    assert layer_patterns.per_layer(text) == value


@pytest.mark.parametrize(
    "text", ["__import__('os')", "[1]*10**9", "[1]*99999999999", "[[1]]", "[", "[1]+" * 9000]
)
def test_layer_patterns_are_not_programs(text):
    with pytest.raises(ValueError, match="moe-layer-freq"):
        layer_patterns.per_layer(text)


def test_layout_strings():
    assert layer_patterns.pipeline_stages("Et*3|(tt|)*2,m|L") == ["Ettt", "tt", "tt", "m", "L"]


@pytest.mark.parametrize(
    "text", ["t*99999999999999", "(t*9999)*9999", "((t)*2)*2", "E t", "(" * 9999]
)
def test_layout_strings_have_limits(text):
    with pytest.raises(ValueError, match="pipeline-model-parallel-layout"):
        layer_patterns.pipeline_stages(text)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tensor-model-parallel-size 3", "4 ranks are not divisible by TP 3 x PP 1"),
        ("--global-batch-size 12", "12 is not divisible by --micro-batch-size 2 x DP 4"),
        ("--pipeline-model-parallel-size 0", "must be at least 1, not 0"),
        ("--num-layers-per-virtual-pipeline-stage 4", "each rank has 6 layers"),
    ],
)
def test_the_trainer_quotes_the_sizes_that_do_not_fit(flags, message):
    with pytest.raises(ValueError, match=message):
        sizes.derive(support.as_trained(MegatronConfig(f"{SMALL} {flags}".split(), 4)))


def test_flags_that_the_trainer_cannot_honour():
    args = parse(f"{SMALL} --fp16 --optimizer sgd --transformer-impl local --finetune --odd")
    assert support.not_honoured(args) == {
        "fp16": "left off",
        "optimizer": "adam is used instead",
        "finetune": "checkpoints are whole, and in the trainer's own format",
        "odd": "unknown to the built-in trainer",
    }
