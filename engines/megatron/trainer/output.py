"""The trainer's log lines. Where Megatron has a line for something, this prints the same one."""

import resource
import sys
from datetime import datetime
from math import exp
from typing import Any

import torch
from megatron.core.utils import unwrap_model

from engines.megatron.args import MegatronArgs
from engines.megatron.trainer import support
from engines.megatron.trainer.sizes import Sizes

_MB = 1 << 20


def say(line: str) -> None:
    # One write, so that another rank's line cannot land in the middle of this one.
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


def opening(args: MegatronArgs, sizes: Sizes, device: torch.device, version: str) -> None:
    where = "CUDA over NCCL" if device.type == "cuda" else "CPU over gloo"
    say(f"built-in trainer: megatron-core {version} on {where}")
    say(
        f"ranks: {torch.distributed.get_world_size()} = TP {args.tensor_model_parallel_size}"
        f" x PP {args.pipeline_model_parallel_size} x DP {sizes.replicas}"
        f" | EP: {args.expert_model_parallel_size} | virtual stages: {sizes.virtual_stages or 1}"
    )
    say(f"  seq_length {'.' * 37} {sizes.seq_length}")  # as in Megatron's dump of its arguments
    for name, instead in support.not_honoured(args).items():
        say(f"not honoured: --{name} ({instead})")


def placement(chunks: list[Any]) -> None:
    """What this rank really built."""
    layers = [[layer.layer_number for layer in unwrap_model(c).decoder.layers] for c in chunks]
    parameters = sum(p.numel() for chunk in chunks for p in chunk.parameters())
    say(f"[Rank {torch.distributed.get_rank()}] layers: {layers} | parameters: {parameters}")


def iteration(
    number: int,
    sizes: Sizes,
    step_s: float,
    lr: float,
    losses: dict[str, float],
    grad_norm: float | None,
) -> None:
    fields = [
        f" [{datetime.now():%Y-%m-%d %H:%M:%S.%f}] iteration {number:8d}/{sizes.iterations:8d}",
        f"consumed samples: {number * sizes.global_batch:12d}",
        f"elapsed time per iteration (ms): {step_s * 1000:.1f}",
        f"learning rate: {lr:.6E}",
        f"global batch size: {sizes.global_batch:5d}",
        *(f"{name}: {loss:.6E}" for name, loss in losses.items()),
        "loss scale: 1.0",
        *([] if grad_norm is None else [f"grad norm: {grad_norm:.3f}"]),
        # Without loss scaling no step is skipped, and a NaN ends the run.
        "number of skipped iterations:   0",
        "number of nan iterations:   0",
    ]
    say(" | ".join(fields) + " |")


def expert_load(number: int, tokens: dict[int, list[int]], losses: dict[int, float]) -> None:
    if tokens:
        layers = " | ".join(f"layer {layer}: {counts}" for layer, counts in tokens.items())
        auxiliary = "".join(f" aux {layer}: {loss:.4f} |" for layer, loss in losses.items())
        say(f" tokens per expert at iteration {number} | {layers} |{auxiliary}")


def validation(number: int, loss: float) -> None:
    perplexity = exp(min(20, loss))
    say(
        f" validation loss at iteration {number} | lm loss value: {loss:.6E}"
        f" | lm loss PPL: {perplexity:.6E} | "
    )


def memory(number: int, device: torch.device) -> None:
    head = f"[Rank {torch.distributed.get_rank()}] (after {number} iterations) memory (MB)"
    if device.type == "cuda":
        cuda = torch.cuda
        sizes = {
            "allocated": cuda.memory_allocated(),
            "max allocated": cuda.max_memory_allocated(),
            "reserved": cuda.memory_reserved(),
            "max reserved": cuda.max_memory_reserved(),
        }
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        sizes = {"max resident": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    say(" | ".join([head, *(f"{name}: {size / _MB:.2f}" for name, size in sizes.items())]))
