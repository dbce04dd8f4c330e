"""The simulator and its search, against megatron-core 0.21."""

import pytest

from tests.engines.simulator.real_tensors import assert_predicted
from tests.rigs.test_checker import PYTHON, ask
from tests.support import DATA, moetui_json

pytestmark = pytest.mark.rig


def test_real_tensors_on_four_ranks():
    sharded = "--bf16 --use-distributed-optimizer"
    variants = [f"{sharded} TP 2 EP 2 ETP 1", f"{sharded} PP 2 VPP 2 --moe-layer-freq 2"]
    assert_predicted(4, variants, PYTHON)


def test_megatron_accepts_what_a_search_finds():
    sizes = {"deepseek-v3": 2048, "qwen3-235b-a22b": 256, "llama-3-70b": 64}
    sizes[str(DATA / "models/hybrid_layers.json")] = 4
    found = [
        {"id": f"{name}-{number}", "world_size": gpus, "args": each["args"]}
        for name, gpus in sizes.items()
        for number, each in enumerate(moetui_json("search", name, "--gpus", gpus))
    ]
    assert len(found) > 20
    for launch, real in ask("oracle.py", found):
        assert real["ok"], (launch, real)
