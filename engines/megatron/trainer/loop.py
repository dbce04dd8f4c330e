"""The training loop, on Megatron-Core's own pipeline schedules."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from megatron.core import __version__ as megatron_version
from megatron.core import parallel_state, tensor_parallel
from megatron.core.pipeline_parallel import get_forward_backward_func

from engines.megatron.config import MegatronConfig
from engines.megatron.trainer import data, model, output
from engines.megatron.trainer.checkpoint import Checkpointer
from engines.megatron.trainer.leaving import Leaving
from engines.megatron.trainer.routing import RoutingMonitor
from engines.megatron.trainer.sizes import Sizes

Batches = Iterator[torch.Tensor]


def train(
    args: MegatronConfig, sizes: Sizes, device: torch.device, before_step: Callable[[int], None]
) -> None:
    if torch.distributed.get_rank() == 0:
        output.opening(args, sizes, device, megatron_version)
    parallel_state.initialize_model_parallel(
        args.tensor_model_parallel_size,
        args.pipeline_model_parallel_size,
        sizes.virtual_stages,
        expert_model_parallel_size=args.expert_model_parallel_size,
        expert_tensor_parallel_size=args.expert_tensor_parallel_size,
        distributed_timeout_minutes=args.distributed_timeout_minutes,
    )
    # As Megatron seeds: alike across replicas, apart across stages.
    seed = args.seed + 100 * parallel_state.get_pipeline_model_parallel_rank()
    torch.manual_seed(seed)
    tensor_parallel.model_parallel_cuda_manual_seed(seed)
    _Training(args, sizes, device).run(before_step)


class _Training:
    def __init__(self, args: MegatronConfig, sizes: Sizes, device: torch.device) -> None:
        self.args, self.sizes, self.device = args, sizes, device
        config = model.transformer_config(args, sizes)
        self.chunks = model.build_chunks(args, sizes, config, device)
        self.optimizer, self.schedule = model.build_optimizer(args, sizes, config, self.chunks)
        self.routing = RoutingMonitor(config, self.chunks, device)
        layout = [args.ranks, args.tp, args.pp, args.vpp, args.ep, args.etp]
        self.checkpointer = Checkpointer(self.chunks, self.optimizer, self.schedule, layout)
        if args.save:
            self.checkpointer.require_own(Path(args.save))
        self.done = self.checkpointer.load(Path(args.load)) if args.load else 0
        self.training_data = self._data(validation=False, skip=self.done * sizes.microbatches)
        self.leaving = Leaving(args, device)
        self.prints = torch.distributed.get_rank() == torch.distributed.get_world_size() - 1
        output.placement(self.chunks)

    def run(self, before_step: Callable[[int], None]) -> None:
        args = self.args
        losses: list[float] = []
        busy_s = 0.0
        for number in range(self.done + 1, self.sizes.iterations + 1):
            started = time.perf_counter()
            before_step(number)
            loss, grad_norm = self._step(number)
            busy_s += time.perf_counter() - started
            losses.append(loss)
            is_last = number == self.sizes.iterations or _due(number, args.exit_interval)
            is_last |= self.leaving.is_due()
            if is_last or _due(number, args.log_interval):
                self._log(number, losses, busy_s, grad_norm)
                losses, busy_s = [], 0.0
            if number == self.done + 1 or _due(number, args.log_memory_interval):
                self._log_memory(number)
            if args.eval_iters > 0 and _due(number, args.eval_interval):
                self._validate(number)
            if args.save and (is_last or _due(number, args.save_interval)):
                self.checkpointer.save(Path(args.save), number)
            if is_last:
                return

    def _step(self, number: int) -> tuple[float, float | None]:
        for chunk in self.chunks:
            chunk.zero_grad_buffer()
        self.optimizer.zero_grad()
        loss = self._run_batch(self.training_data, forward_only=False)
        if not math.isfinite(loss):
            raise FloatingPointError(f"found NaN or Inf in the loss at iteration {number}")
        _, grad_norm, _ = self.optimizer.step()
        self.schedule.step(increment=1)
        return loss, grad_norm

    def _log(self, number: int, losses: list[float], busy_s: float, norm: float | None) -> None:
        steps = len(losses)
        auxiliary, by_layer = self.routing.take_losses(steps * self.sizes.microbatches)
        tokens = self.routing.take_tokens()
        if self.prints:
            lr = self.schedule.get_lr({})
            means = {"lm loss": sum(losses) / steps, **auxiliary}
            output.expert_load(number, tokens, by_layer)
            output.iteration(number, self.sizes, busy_s / steps, lr, means, norm)

    def _log_memory(self, number: int) -> None:
        if parallel_state.get_data_parallel_rank() == 0:
            output.memory(number, self.device)

    def _validate(self, number: int) -> None:
        batches, count = self._data(validation=True), self.args.eval_iters
        for chunk in self.chunks:
            chunk.eval()
        with torch.no_grad():
            loss = sum(self._run_batch(batches, forward_only=True) for _ in range(count)) / count
        for chunk in self.chunks:
            chunk.train()
        if self.prints:
            output.validation(number, loss)

    def _run_batch(self, batches: list[Batches], *, forward_only: bool) -> float:
        """The mean loss over one global batch on the last stage, and 0 on the others."""
        reports = get_forward_backward_func()(
            forward_step_func=self._forward,
            data_iterator=batches,
            model=self.chunks,
            num_microbatches=self.sizes.microbatches,
            seq_length=self.sizes.seq_length,
            micro_batch_size=self.sizes.micro_batch,
            forward_only=forward_only,
        )
        if not reports:
            return 0.0
        loss = torch.stack([report["lm loss"] for report in reports]).mean()
        torch.distributed.all_reduce(loss, group=parallel_state.get_data_parallel_group())
        return float(loss) / self.sizes.replicas

    def _forward(self, batches: Batches, chunk: Any) -> tuple[torch.Tensor, Callable[..., Any]]:
        batch = next(batches).to(self.device)
        tokens, labels = batch[:, :-1].contiguous(), batch[:, 1:].contiguous()
        positions = torch.arange(tokens.shape[1], device=self.device).expand_as(tokens)
        return chunk(tokens, positions, None, labels=labels), _mean_loss

    def _data(self, *, validation: bool, skip: int = 0) -> list[Batches]:
        """Each chunk reads the same stream for itself."""
        return [
            data.microbatches(
                validation=validation,
                seed=self.args.seed,
                replica=parallel_state.get_data_parallel_rank(),
                replicas=self.sizes.replicas,
                size=self.sizes.micro_batch,
                seq_length=self.sizes.seq_length,
                skip=skip,
            )
            for _ in self.chunks
        ]


def _mean_loss(token_losses: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    loss = token_losses.float().mean()
    return loss, {"lm loss": loss.detach().clone()}  # the schedule rescales `loss` in place


def _due(number: int, interval: int | None) -> bool:
    return interval is not None and interval > 0 and number % interval == 0
