"""The probe's counting on a GPU: `python -m benchmarks.routing_on_gpu`. It needs only torch.

The layers stand in for Megatron's. They do the arithmetic of Qwen3-30B-A3B's and communicate
nothing, so a real step is longer. It exits with 1 if the counts are wrong or cost 1%, and raises if
counting waits for the device.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import Linear, functional

from engines.probe import experts

_LAYERS, _TOKENS, _HIDDEN, _HEADS, _HEAD = 12, 4096, 2048, 32, 128
_EXPERTS, _TOP_K, _WIDTH = 128, 8, 768
_MICROBATCHES, _STEPS, _ROUNDS = 2, 10, 9  # a round has as many steps as the probe sums


class Router(torch.nn.Module):  # type: ignore[misc]
    config = SimpleNamespace(num_moe_experts=_EXPERTS, sequence_parallel=False)

    def __init__(self, number: int) -> None:
        super().__init__()
        self.layer_number, self.gate = number, Linear(_HIDDEN, _EXPERTS)

    def forward(self, hidden: Any) -> Any:
        logits = self.gate(hidden).float()
        best, chosen = logits.topk(_TOP_K)
        scores = torch.zeros_like(logits).scatter(1, chosen, best.softmax(-1))
        return scores, torch.zeros_like(logits, dtype=torch.bool).scatter(1, chosen, True)


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        super().__init__()
        self.router = Router(number)
        self.query, self.out = Linear(_HIDDEN, _HEADS * _HEAD), Linear(_HEADS * _HEAD, _HIDDEN)
        self.up, self.down = Linear(_HIDDEN, 2 * _WIDTH), Linear(_WIDTH, _HIDDEN)

    def forward(self, hidden: Any) -> Any:
        heads = self.query(hidden).view(1, _TOKENS, _HEADS, _HEAD).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        hidden = hidden + self.out(mixed.transpose(1, 2).reshape(_TOKENS, -1))
        scores, self.chosen = self.router(hidden)
        gate, up = self.up(hidden.repeat(_TOP_K, 1)).chunk(2, -1)
        routed = self.down(functional.silu(gate) * up).view(_TOP_K, _TOKENS, -1).mean(0)
        return hidden + routed * scores.amax(-1, keepdim=True).to(hidden.dtype)


def _round_s(model: Any, batch: Any, counter: experts.Counter | None, first: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    torch.cuda.set_sync_debug_mode("error")
    for step in range(first, first + _STEPS):
        for _ in range(_MICROBATCHES):
            model(batch).sum().backward()
        if counter:
            counter.end_step(SimpleNamespace(num_steps=step), 1)
    torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    return time.perf_counter() - began


def main(folder: str) -> int:
    torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
    sys.modules["megatron.core.parallel_state"] = SimpleNamespace(  # type: ignore[assignment]
        get_tensor_model_parallel_rank=int, get_data_parallel_rank=int
    )
    layers = [Layer(number) for number in range(1, _LAYERS + 1)]
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    batch = torch.randn(_TOKENS, _HIDDEN, device="cuda", dtype=torch.bfloat16)
    counter, plain, ratios = experts.Counter(folder), Router.forward, []
    for number in range(_ROUNDS):
        Router.forward = plain  # type: ignore[method-assign]
        without = _round_s(model, batch, None, 0)
        counter.watch_routers(SimpleNamespace(TopKRouter=Router))
        ratios.append(_round_s(model, batch, counter, number * _STEPS + 1) / without)
    counter.leave(os.getpid())
    counted = json.loads(Path(folder, "0.0.jsonl").read_text().splitlines()[-1])["tokens"]
    direct = [(layer.chosen.sum(0) * _STEPS * _MICROBATCHES).tolist() for layer in layers]
    is_right, cost = [*counted.values()] == direct, median(ratios) - 1
    print(f"{torch.cuda.get_device_name()}: a step takes {without / _STEPS * 1000:.0f} ms")
    print(f"counting adds {cost:.2%}; each round: {' '.join(f'{r - 1:.2%}' for r in ratios)}")
    print(f"the counts are {'right' if is_right else 'WRONG'}")
    return int(cost >= 0.01 or not is_right)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))
