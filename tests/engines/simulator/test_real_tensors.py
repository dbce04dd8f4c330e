import pytest

from tests.engines.simulator.real_tensors import assert_predicted
from tests.support import needs_trainer

UNTIED = "--untie-embeddings-and-output-weights"


@needs_trainer
@pytest.mark.slow
def test_on_two_ranks():
    assert_predicted(
        2,
        [
            f"{UNTIED} EP 2",
            f"{UNTIED} --bf16 EP 2 --use-distributed-optimizer --moe-layer-freq 2",
            "--bf16 TP 2 --group-query-attention --num-query-groups 2 --qk-layernorm"
            " --moe-shared-expert-intermediate-size 128 --moe-shared-expert-gate",
            "--bf16 PP 2 --decoder-first-pipeline-num-layers 3"
            " --position-embedding-type learned_absolute",
            f"{UNTIED} --bf16 PP 2 VPP 2 --recompute-granularity full --recompute-method block"
            " --recompute-num-layers 1",
        ],
    )
