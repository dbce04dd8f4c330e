"""A rank of the built-in trainer that prints the real sizes of its tensors.

Its argument is a JSON list of launches. It trains each for two steps, and prints a line for each.
"""

import gc
import json
import sys
import weakref
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3]))

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from engines.megatron.config import MegatronConfig
from engines.megatron.trainer.sizes import derive
from engines.ranks import join_ranks


class LiveBytes(TorchDispatchMode):
    """What max_memory_allocated is to a GPU: the most bytes that tensors have held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.now, self.peak = set(), 0, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.add(tensor.untyped_storage())
        self.peak = max(self.peak, self.now)
        return result

    def add(self, storage):
        if id(storage) not in self.live:
            self.live.add(id(storage))
            self.now += storage.nbytes()
            weakref.finalize(storage, self.drop, id(storage), storage.nbytes())

    def drop(self, key, size):
        self.live.remove(key)
        self.now -= size


def size(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def measure(words):
    from megatron.core import parallel_state, tensor_parallel

    from engines.megatron.trainer import loop

    run = MegatronConfig(words, torch.distributed.get_world_size())
    sizes = derive(run)
    parallel_state.initialize_model_parallel(
        run.tp,
        run.pp,
        sizes.virtual_stages,
        expert_model_parallel_size=run.ep,
        expert_tensor_parallel_size=run.etp,
    )
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    with LiveBytes() as live:
        training = loop._Training(run, sizes, torch.device("cpu"))
        training._step(1)
        live.peak = 0
        training._step(2)
    weights = [weight for chunk in training.chunks for weight in chunk.parameters()]
    optimizers = [each.optimizer for each in training.optimizer.chained_optimizers]
    states = [pair for each in optimizers if each for pair in each.state.items()]
    moments = [state[name] for _, state in states for name in ("exp_avg", "exp_avg_sq")]
    found = {
        "rank": torch.distributed.get_rank(),
        "stage": parallel_state.get_pipeline_model_parallel_rank(),
        "weights": size(weights),
        "gradients": size(weight.main_grad for weight in weights),
        "optimizer": size(moments) + (size(master for master, _ in states) if run.bf16 else 0),
        "peak": live.peak,
    }
    parallel_state.destroy_model_parallel()
    return found


def main():
    from engines.megatron.trainer import cpu

    sys.modules.update(dict.fromkeys(["transformer_engine", "apex"]))
    cpu.adapt()
    join_ranks("gloo", timedelta(minutes=3))
    for number, words in enumerate(json.loads(sys.argv[1])):
        sys.stdout.write(f"\nprobe {json.dumps({'launch': number, **measure(words)})}\n")
        sys.stdout.flush()
        gc.collect()
    torch.distributed.barrier()


main()
