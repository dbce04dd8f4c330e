"""Simulator inputs, presets, and users' own GPUs, policies and calibrations."""

import json
import tomllib
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.megatron import parameters
from profiles.actions import checks, importing
from profiles.core import profile
from profiles.core.registry import SIMULATION
from profiles.core.simulator_keys import TABLES
from profiles.estimating import calibrations, cases, varying
from profiles.importing import writing
from profiles.kinds.simulation import definitions
from profiles.kinds.simulation.spec import SimulationInput
from tests.test_docs import blocks

INPUT = {name: tomllib.loads(SIMULATION.template)[name] for name in TABLES}
BILLIONS = {  # in all and active, as their configs give them
    "mixtral-8x7b": (46.7, 12.88),
    "mixtral-8x22b": (140.62, 39.15),
    "qwen3-30b-a3b": (30.53, 3.35),
    "qwen3-235b-a22b": (235.09, 22.19),
    "deepseek-v2-lite": (15.71, 2.66),
    "kimi-k2": (1026.41, 32.86),
    "glm-4.5": (352.8, 33.63),
    "gpt-oss-20b": (20.91, 4.19),
    "gpt-oss-120b": (116.79, 5.71),
    "llama-3-8b": (8.03, 8.03),
    "llama-3-70b": (70.55, 70.55),
}
# For each field, another value, and the others that have to change with it.
CHANGES = """
    model.hidden_size=4096 | model.num_attention_heads=32 | model.dense_intermediate_size=4096
    model.num_hidden_layers=30 model.num_moe_hidden_layers=29
    model.num_dense_hidden_layers=2 model.num_moe_hidden_layers=26
    model.moe_intermediate_size=2048 | model.vocab_size=32000 | model.n_routed_experts=32
    model.n_shared_experts=0 | model.num_experts_per_tok=2 | model.capacity_factor=1.5
    model.alpha_silu=12 | model.beta_bias=0 | model.gamma_rms=8 | model.delta_softmax=9
    model.epsilon_topk=9 | model.gamma_adam=1 | train.global_batch_size=2048
    train.num_micro_batches=32 | train.seq_len=2048 | train.total_tokens=1e12
    train.use_activation_checkpoint=false | train.ckpt_ratio=0.75 | train.use_zero_=false
    train.zero_stage=3 | train.system_overhead_ratio=0.05 | precision.policy_name=BF16
    parallel.dp_size=64 gpu.num_gpus=128 | parallel.pp_size=4 parallel.dp_size=16
    parallel.ep_size=4 | parallel.tp_size=2 parallel.dp_size=16 | gpu.gpu_sku=B200
"""


def forecast(*sets, text=None, name="input.json"):
    Path(name).write_text(text or json.dumps(INPUT), newline="")
    ((_, found),) = cases.profiles_in(name, sets)
    return cases.of(found).forecast()


def figures(*sets, **file):
    found = forecast(*sets, **file).estimate
    return found.step_s, found.peak, found.days


def define(text):
    definitions.path().parent.mkdir(exist_ok=True)
    definitions.path().write_text(text)


@pytest.mark.parametrize("name", BILLIONS)
def test_presets_have_their_published_sizes_and_fit(name):
    found = cases.of(profile.load(name)).forecast().estimate
    counts = [count(found.run) / 1e9 for count in (parameters.total, parameters.active)]
    assert counts == pytest.approx(BILLIONS[name], rel=0.005)
    assert found.fits


def test_every_field_has_an_effect():
    changes = [each.split() for line in CHANGES.strip().splitlines() for each in line.split("|")]
    models = {table: SimulationInput.model_fields[table].annotation for table in TABLES}
    fields = {f"{table}.{name}" for table in TABLES for name in models[table].model_fields}
    assert {each.partition("=")[0] for change in changes for each in change} == fields
    assert len({figures(), *(figures(*change) for change in changes)}) == len(changes) + 1


def test_both_ways_to_count_gpus():
    carved = forecast()
    product = forecast("parallel.dp_size=4", "train.num_micro_batches=128")
    assert "EP is carved" in carved.notes[0]
    assert "DP x PP x EP x TP" in product.notes[0]
    assert (product.estimate.run.dp, product.estimate.run.expert_dp) == (32, 4)
    assert forecast("parallel.dp_size=4").estimate.step_s == carved.estimate.step_s


def test_the_default_policy():
    (stage,) = forecast(
        "parallel.pp_size=1", "gpu.num_gpus=32", "train.use_zero_=false"
    ).estimate.stages
    count, tables = stage.gradients / 4, 2 * 102400 * 2048
    assert (stage.weights, stage.optimizer) == (count + tables, count * (4 + 2 + 2))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("model.num_hidden_layers=61", "= 28, but num_hidden_layers is 61"),
        ("gpu.num_gpus=100", "num_gpus is 100, but .* = 64 .* it is 512"),
        ("train.num_micro_batches=7", "1024 is not divisible by dp_size 32 x num_micro_batches 7"),
        ("parallel.ep_size=64", "ep_size 64 does not divide the 32 GPUs"),
        ("model.num_experts_per_tok=65", "above n_routed_experts 64"),
        ("model.moe_intermediate_size=0", "is 0, but there are layers that need it"),
        ("train.total_tokens=nan", "train.total_tokens must be"),
        ("train.zero_stage=4", "train.zero_stage must be"),
        ("precision.policy_name=int3", "not one of BF16_F8_E4M3_F32"),
    ],
)
def test_what_is_inconsistent_is_explained(change, said):
    with pytest.raises(UserError, match=said):
        forecast(change)


def test_any_number_gives_an_estimate_or_a_message():
    for key in (key for key, f in SIMULATION.declared.items() if f.entry in ("integer", "real")):
        for value in ("0", "-1", "1", "999999999", "9" * 400):
            try:
                step_s, peak, _ = figures(f"{'.'.join(key)}={value}")
            except UserError:
                continue
            assert 0 < step_s < 1e100
            assert 0 < peak < 1e100


def test_toml_and_json_as_people_save_them():
    clean, toml = figures(), SIMULATION.template.partition("\n\n")[2]
    assert figures(text=toml, name="input.toml") == clean
    assert figures(text="\ufeff" + toml.upper().replace("\n", "\r\n"), name="a.TOML") == clean
    quoted = {table.title(): {k: str(v) for k, v in keys.items()} for table, keys in INPUT.items()}
    assert figures(text="\ufeff" + json.dumps(quoted, indent=1)) == clean
    for name in ("input.toml", "input.json"):
        (written,) = writing.write(importing.read(Path(name)), Path("out"))
        imported = profile.load(str(written))
        assert checks.check(imported) == []
        assert cases.of(imported).forecast().estimate.step_s == clean[0]
    with pytest.raises(UserError, match=r"input\.json: train is not set"):
        forecast(text=json.dumps({k: v for k, v in INPUT.items() if k != "train"}))
    with pytest.raises(UserError, match=r"input\.json: model\.vocab_size must be a whole number"):
        forecast(text=json.dumps(INPUT).replace("102400", '"lots"'))


def test_an_exported_simulation_is_the_launch_that_was_simulated():
    Path("input.toml").write_text(SIMULATION.template)
    Path("launch.sh").write_text(profile.load("input.toml").script())
    ((_, launch),) = cases.profiles_in("launch.sh", ["simulator.margin=0.1"])
    assert cases.of(launch).forecast().estimate.step_s == figures()[0]


def test_a_users_gpu_network_and_policy():
    define(
        '[gpu.Slow-H100]\nlike = "h100"\nnic_gb_s = 5\n'
        "[gpu.new]\nbf16_tflops = 500\nmemory_gib = 48\nmemory_gb_s = 2000\n"
        "scale_up_gb_s = 100\nnic_gb_s = 25\n"
        '[precision.lean]\ngradients = "BF16"\noptimizer_states = "fp8"\n'
    )
    assert figures("gpu.gpu_sku=slow-h100") == figures("simulator.nic_gb_s=5") > figures()
    assert "the figures of new are unverified" in forecast("gpu.gpu_sku=NEW").notes
    lean, plain = (forecast(f"precision.policy_name={n}").estimate for n in ("Lean", "bf16"))
    assert [a / b for a, b in zip(*(e.stages[0][:3] for e in (lean, plain)), strict=True)] == [
        1,
        0.5,
        0.5,
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[gpu.x]\nmemory_gib = 4", "gpu.x needs like, or else bf16_tflops"),
        ('\n[gpu.x]\nlike = "H100"\nmemory = 4', r"toml:4: gpu.x.memory is not a known key"),
        ('[precision.bf16_f8_e4m3_f32]\nweights = "fp32"', "no fp32 weights with bf16"),
        ("format = 2", "newer moetui"),
    ],
)
def test_wrong_definitions(text, said):
    define(text)
    with pytest.raises(UserError, match=said):
        forecast()


def test_a_stored_calibration():
    calibrations.folder().mkdir(parents=True)
    stored = {"format": 1, "gpu": "H100-SXM", "kernels": 2, "network": 2, "host": 2, "runs": []}
    stored["models"] = [[2048, 16, 64, 1408]]
    calibrations.path_of("twice").write_text(json.dumps(stored))
    assert figures("simulator.calibration=twice")[0] == pytest.approx(2 * figures()[0])
    for change, said in [({"format": 2}, "newer moetui"), ({"host": -1}, "not a calibration")]:
        calibrations.path_of("twice").write_text(json.dumps(stored | change))
        with pytest.raises(UserError, match=said):
            forecast("simulator.calibration=twice")


def test_varying_leaves_out_what_is_refused():
    mixtral = profile.load("mixtral-8x7b")
    variants = varying.over(mixtral, mixtral.kind.field(("megatron", "micro-batch-size")))
    assert [(each.label, each.is_current) for each in variants] == [
        ("1", True),
        *((size, False) for size in "248"),
    ]


def test_the_definitions_in_the_docs():
    (text,) = blocks("docs/simulator.md", "toml")
    define(text)
    assert forecast("gpu.gpu_sku=our-h100", "precision.policy_name=lean").estimate.fits
