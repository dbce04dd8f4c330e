"""Prints the perplexity of standard input under a quantised model, as vLLM loads and runs it.

Only the kernel for integer experts is replaced, since vLLM's own need a GPU.
"""

import math
import os
import sys

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that the engine sees the replacement

import torch
import vllm
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe import (
    compressed_tensors_moe_wna16 as wna16,
)
from vllm.model_executor.layers.quantization.utils.quant_utils import (
    unpack_quantized_values_into_int32,
)


def apply(method, layer, x, topk_weights, topk_ids, **_):
    def matrix(name, expert):
        packed, scales = (getattr(layer, f"{name}_weight_{p}")[expert] for p in ("packed", "scale"))
        values = unpack_quantized_values_into_int32(packed, method.quant_type, packed_dim=1)
        groups = (values - method.quant_type.bias).unflatten(1, (scales.shape[1], -1))
        return (groups * scales.float()[..., None]).flatten(1)

    total = torch.zeros(x.shape)
    for expert in topk_ids.unique():
        rows, choice = (topk_ids == expert).nonzero(as_tuple=True)
        gate, up = (x[rows].float() @ matrix("w13", expert).T).chunk(2, -1)
        output = (torch.nn.functional.silu(gate) * up) @ matrix("w2", expert).T
        total.index_add_(0, rows, output * topk_weights[rows, choice, None])
    return total.to(x.dtype)


wna16.select_wna16_moe_backend = lambda **_: (None, None)
method = wna16.CompressedTensorsWNA16MoEMethod
method.apply, method.is_monolithic = apply, False
method.process_weights_after_loading = method.get_fused_moe_quant_config = lambda *_: None

engine = vllm.LLM(sys.argv[1], dtype="float32", max_model_len=1024, enforce_eager=True)
(answer,) = engine.generate(sys.stdin.read(), vllm.SamplingParams(max_tokens=1, prompt_logprobs=0))
chances = [only.logprob for each in answer.prompt_logprobs[1:] for only in each.values()]
print("perplexity", math.exp(-sum(chances) / len(chances)))
