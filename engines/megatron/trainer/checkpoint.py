"""Saves and resumes a run, in Megatron's folder layout but with a plain file for each rank."""

import json
from pathlib import Path
from typing import Any

import torch
from megatron.core import tensor_parallel

from engines.megatron import checkpoints
from engines.megatron.trainer import output

_MARK = checkpoints.BUILTIN_MARK


class Checkpointer:
    """Saving and loading are collective. Megatron's own checkpoints are left alone."""

    def __init__(self, chunks: list[Any], optimizer: Any, schedule: Any, layout: list[int]) -> None:
        self._chunks, self._schedule, self._layout = chunks, schedule, layout
        parts = getattr(optimizer, "chained_optimizers", [optimizer])
        self._optimizers = [part.optimizer for part in parts if part.optimizer is not None]
        self._rank = torch.distributed.get_rank()

    def require_own(self, folder: Path) -> None:
        if self._is_foreign(folder):
            raise ValueError(f"--save {folder} holds another trainer's checkpoint: choose another")

    def save(self, folder: Path, step: int) -> None:
        self._say(f"saving checkpoint at iteration {step:7d} to {folder} in torch format")
        place = checkpoints.folder_of(folder, step)
        place.mkdir(parents=True, exist_ok=True)
        state = {
            "model": [chunk.module.state_dict() for chunk in self._chunks],
            "main_weights": self._main_weights(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "random": torch.cuda.get_rng_state(),
            "parallel_random": tensor_parallel.get_cuda_rng_tracker().get_states(),
        }
        torch.save(state, place / f"rank_{self._rank:05d}.pt")
        torch.distributed.barrier()
        if self._rank == 0:  # only now, so that a kill in between leaves the last one in force
            (place / _MARK).write_text(json.dumps(self._layout))
            checkpoints.mark_latest(folder, step)
        torch.distributed.barrier()
        self._say(f"  successfully saved checkpoint from iteration {step:7d} to {folder}")

    def load(self, folder: Path) -> int:
        """Returns the steps that were done."""
        step = checkpoints.latest(folder)
        if step is None or self._is_foreign(folder):
            self._say(f"no checkpoint to load in {folder}: starting from random weights")
            return 0
        place = checkpoints.folder_of(folder, step)
        if (saved := json.loads((place / _MARK).read_text())) != self._layout:
            raise ValueError(
                f"{place} has ranks, TP, PP, virtual stages, EP and ETP {saved}, "
                f"and cannot be loaded with {self._layout}"
            )
        state = torch.load(place / f"rank_{self._rank:05d}.pt", "cpu", weights_only=True)
        for chunk, weights in zip(self._chunks, state["model"], strict=True):
            chunk.module.load_state_dict(weights)
        with torch.no_grad():
            for weight, value in zip(self._main_weights(), state["main_weights"], strict=True):
                weight.copy_(value)
        for optimizer, moments in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(moments)
        tensor_parallel.random._set_cuda_rng_state(state["random"])
        tensor_parallel.get_cuda_rng_tracker().set_states(state["parallel_random"])
        self._schedule.step(increment=step)
        self._say(f"  successfully loaded checkpoint from {folder} at iteration {step}")
        return step

    def _main_weights(self) -> list[torch.Tensor]:
        """What the optimizer updates: FP32 copies under BF16, and shards if it is distributed."""
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        return [weight.detach() for group in groups for weight in group["params"]]

    def _is_foreign(self, folder: Path) -> bool:
        step = checkpoints.latest(folder)
        is_ours = step is not None and (checkpoints.folder_of(folder, step) / _MARK).exists()
        if is_ours or not (folder / checkpoints.TRACKER).exists():
            return False
        self._say(f"not honoured: {folder} holds a checkpoint that this trainer did not write")
        return True

    def _say(self, line: str) -> None:
        if self._rank == 0:
            output.say(line)
