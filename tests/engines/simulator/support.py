from dataclasses import replace

from engines.megatron.config import MegatronConfig
from engines.simulator import admission
from engines.simulator.hardware import GPUS
from engines.simulator.scenario import Scenario

H100 = Scenario(GPUS["H100-SXM"])
DENSE = """
    --num-layers 16 --hidden-size 2048 --num-attention-heads 16 --ffn-hidden-size 8192
    --seq-length 4096 --vocab-size 32768 --position-embedding-type rope --normalization RMSNorm
    --swiglu --disable-bias-linear --untie-embeddings-and-output-weights --hidden-dropout 0
    --attention-dropout 0 --bf16 --micro-batch-size 1 --global-batch-size 64 --sequence-parallel
"""
MOE = f"{DENSE} --num-experts 16 --moe-ffn-hidden-size 2048 --expert-model-parallel-size 8"
_SHORT = {
    "TP": "--tensor-model-parallel-size",
    "PP": "--pipeline-model-parallel-size",
    "CP": "--context-parallel-size",
    "EP": "--expert-model-parallel-size",
    "ETP": "--expert-tensor-parallel-size",
    "VPP": "--num-virtual-stages-per-pipeline-rank",
}


def words(flags):
    return [_SHORT.get(word, word) for word in flags.split()]


def run(flags, gpus=16):
    return MegatronConfig(words(flags), gpus)


def estimate(flags, gpus=16, **scenario):
    return admission.admit(run(flags, gpus), replace(H100, **scenario))[0]
