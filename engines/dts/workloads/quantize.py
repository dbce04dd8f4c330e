"""Quantises a model's experts, a task for each and a run for each file, and writes the result."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from engines.dts.scheduler.api import DistributedTaskScheduler
from engines.dts.workloads import int8, sources, stand_ins
from engines.dts.workloads.output import Writer
from engines.dts.workloads.sources import Matrix, Shard
from engines.errors import UserError


def run(
    shards: Sequence[Shard], output: Path, *, policy: str, candidates: int, device: str
) -> None:
    """File by file, so that a rank never holds more than one file's worth."""
    if not any(map(sources.experts, shards)):
        raise UserError(
            "the checkpoint has no experts: no matrix is named like experts.0.w1.weight,"
            " and no stack of matrices like experts.gate_up_proj"
        )
    writer, errors = Writer(output, candidates) if dist.get_rank() == 0 else None, []
    with writer.staging() if writer else nullcontext():
        for shard in shards:
            errors += _quantize_shard(shard, writer, policy, candidates, device)
        if writer:
            digest = writer.finish()
            noise, signal = map(sum, zip(*errors, strict=True))
            error = (noise / signal) ** 0.5 if signal else 0
            print(f"Quantised {len(errors)} experts to int8, losing {error:.3%} (relative RMS)")
            print(f"Wrote {output}, sha256 {digest}", flush=True)
    dist.barrier()


def _quantize_shard(
    shard: Shard, writer: Writer | None, policy: str, candidates: int, device: str
) -> list[tuple[float, float]]:
    experts = sources.experts(shard)
    paths = dict(zip(experts, stand_ins.paths_of({"dependencies": experts}), strict=True))
    model = stand_ins.model_for([{"dependencies": experts}])
    scheduler = DistributedTaskScheduler(model, policy=policy)
    for name, matrices in experts.items():
        scheduler.submit(
            quantize_expert,
            (model.get_submodule(paths[name]), shard, matrices, candidates, device),
            dependencies=[paths[name]],
            cost=sum(matrix.size for matrix in matrices),
        )
    dist.barrier()
    records = scheduler.run()
    if writer:
        tensors = _tensors([(model.get_submodule(paths[k]), found) for k, found in experts.items()])
        tensors |= {name: shard.load(name) for name in shard.shapes if name not in tensors}
        writer.write(shard.name, tensors)
    return [record.result for record in records]


def quantize_expert(
    module: Any, shard: Shard, matrices: list[Matrix], candidates: int, device: str
) -> tuple[float, float]:
    """Returns the sums of squares of the error and of the weights."""
    noise = signal = 0.0
    for number, matrix in enumerate(matrices):
        weight = shard.load(matrix.tensor, matrix.position).to(device, torch.float32)
        if not weight.isfinite().all():
            raise ValueError(f"{matrix.tensor} holds a value that is not finite")
        values, scales = int8.quantize(weight, candidates)
        module.register_buffer(f"values{number}", values)
        module.register_buffer(f"scales{number}", scales)
        noise += (values * scales - weight).square().sum().item()
        signal += weight.square().sum().item()
    return noise, signal


def _tensors(experts: list[tuple[Any, list[Matrix]]]) -> dict[str, Any]:
    tensors, stacks = {}, defaultdict[str, dict[int, Any]](dict)
    for module, matrices in experts:
        for number, matrix in enumerate(matrices):
            for name, buffer in ((matrix.tensor, "values"), (f"{matrix.tensor}_scale", "scales")):
                tensor = module.get_buffer(f"{buffer}{number}").cpu()
                if matrix.position is None:
                    tensors[name] = tensor
                else:
                    stacks[name][matrix.position] = tensor
    return tensors | {k: torch.stack([v[at] for at in sorted(v)]) for k, v in stacks.items()}
