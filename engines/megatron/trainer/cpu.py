"""Everything that Megatron-Core 0.16 and 0.21 need in order to train on CPUs over gloo."""

import contextlib
import logging
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch


def adapt() -> None:
    """Call once, before anything else imports Megatron."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # there may be GPUs, only too few
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # compiling takes longer than a small run
    # First, while torch.cuda still tells the truth: Megatron probes for GPU libraries on import.
    _adapt_megatron()
    _stand_in_for_cuda()
    _adapt_gloo()
    _CudaMeansCpu().__enter__()


def _adapt_megatron() -> None:
    from megatron.core.models.common.embeddings import RotaryEmbedding
    from megatron.core.tensor_parallel import random

    # The model-parallel seeds swap the CPU generator's state, which Megatron warns about.
    random._get_cuda_rng_state = lambda *_, **__: torch.get_rng_state()
    random._set_cuda_rng_state = lambda state, *_, **__: torch.set_rng_state(state)
    logging.getLogger(random.__name__).setLevel(logging.ERROR)
    backward = random.CheckpointFunction.backward

    def recompute(*args: Any) -> Any:
        with _CudaMeansCpu():  # torch suspends the mode during a backward pass
            return backward(*args)

    random.CheckpointFunction.backward = staticmethod(recompute)
    if hasattr(RotaryEmbedding, "_get_cached_emb"):  # 0.21 keys this cache by GPU index
        RotaryEmbedding._get_cached_emb = lambda self, length, offset, *_: self._get_emb_and_scale(
            length, offset
        )


def _stand_in_for_cuda() -> None:
    cuda = torch.cuda
    cuda.current_device = lambda: "cpu"
    cuda.set_device = cuda.synchronize = cuda.empty_cache = torch.Tensor.record_stream = _nothing
    cuda.Stream = cuda.Event = cuda.current_stream = cuda.default_stream = _AlreadyDone
    cuda.stream = lambda _: contextlib.nullcontext()
    cuda.is_current_stream_capturing = lambda: False
    cuda.get_device_capability = lambda *_: (9, 0)
    cuda.get_device_properties = lambda *_: SimpleNamespace(major=9, minor=0, total_memory=0)
    cuda.manual_seed = torch.default_generator.manual_seed
    cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.Tensor.cuda = torch.Tensor.pin_memory = torch.nn.Module.cuda = lambda self, *_, **__: self


def _adapt_gloo() -> None:
    dist = torch.distributed
    exchange = dist.all_to_all_single

    def all_to_all_single(
        output: torch.Tensor,
        input: torch.Tensor,
        output_split_sizes: Any = None,
        input_split_sizes: Any = None,
        **kwargs: Any,
    ) -> Any:
        """gloo takes lists, where Megatron passes arrays."""
        splits = (output_split_sizes, input_split_sizes)
        lists = [None if sizes is None else list(map(int, sizes)) for sizes in splits]
        return exchange(output, input, *lists, **kwargs)

    # Under expert TP each rank holds another number of tokens. gloo wants equal parts.
    def all_gather(parts: list[torch.Tensor], own: torch.Tensor, group: Any = None) -> None:
        parts[dist.get_rank(group)].copy_(own)
        for part, rank in zip(parts, dist.get_process_group_ranks(group), strict=True):
            dist.broadcast(part, rank, group)

    def reduce_scatter(own: torch.Tensor, parts: list[torch.Tensor], group: Any = None) -> None:
        total = torch.cat(parts)
        dist.all_reduce(total, group=group)
        own.copy_(total.split([len(part) for part in parts])[dist.get_rank(group)])

    dist.all_to_all_single = all_to_all_single
    dist.all_gather, dist.reduce_scatter = all_gather, reduce_scatter


def _nothing(*_: Any, **__: Any) -> None:
    return None


class _AlreadyDone:
    """A stream or an event. CPU work is synchronous, so there is never anything to wait for."""

    __init__ = wait = wait_stream = wait_event = record = synchronize = _nothing

    def record_event(self, *_: Any) -> "_AlreadyDone":
        return self


class _CudaMeansCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = {k: _on_cpu(v) for k, v in (kwargs or {}).items() if k != "pin_memory"}
        result = func(*map(_on_cpu, args), **options)
        if func is torch.Tensor.type and isinstance(result, str):
            return result.replace("torch.", "torch.cuda.")  # the optimizer takes only these names
        return result


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_cuda else value
