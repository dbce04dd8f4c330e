"""Quantises a model's experts, a task for each and a run for each file, and writes the result."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError
from safetensors.torch import save_file

from engines import files
from engines.dts import checkpoints
from engines.dts.scheduler.api import DistributedTaskScheduler
from engines.dts.workloads import int8, sources, stand_ins
from engines.dts.workloads.sources import Matrix, Shard
from engines.errors import UserError, explained


def run(
    shards: Sequence[Shard], output: Path, *, policy: str, candidates: int, device: str
) -> None:
    """File by file, so that a rank never holds more than one file's worth."""
    if not any(map(sources.experts, shards)):
        raise UserError(
            "the checkpoint has no experts: no matrix is named like experts.0.w1.weight,"
            " and no stack of matrices like experts.gate_up_proj"
        )
    writer = _Writer(output, shards, candidates) if dist.get_rank() == 0 else None
    for shard in shards:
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
            done = [(model.get_submodule(paths[name]), found) for name, found in experts.items()]
            writer.write(shard, _tensors(done), [record.result for record in records])
    if writer:
        writer.finish()
    dist.barrier()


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


class _Writer:
    def __init__(self, output: Path, shards: Sequence[Shard], candidates: int) -> None:
        self._output, self._digest = output, hashlib.sha256()
        self._errors: list[tuple[float, float]] = []
        self._weight_map: dict[str, str] = {}
        self._manifest: dict[str, object] = {
            "format": checkpoints.FORMAT,
            "files": [*(shard.name for shard in shards), checkpoints.INDEX],
            "clip_candidates": candidates,
        }
        with explained(f"write to {output}"):
            output.mkdir(parents=True, exist_ok=True)
            for earlier in checkpoints.files_of_result(output):
                earlier.unlink()
        self._save(checkpoints.MANIFEST, self._manifest)

    def write(self, shard: Shard, tensors: dict[str, Any], errors: list[Any]) -> None:
        tensors |= {name: shard.load(name) for name in shard.shapes if name not in tensors}
        path = self._output / shard.name
        try:
            save_file(tensors, path, {"format": "pt"})  # more keys would come in any order
        except SafetensorError as error:
            raise UserError(f"cannot write {path}: {error}") from None
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                self._digest.update(block)
        self._errors += errors
        self._weight_map |= dict.fromkeys(sorted(tensors), shard.name)

    def finish(self) -> None:
        """The checksum marks the result as complete."""
        noise, signal = map(sum, zip(*self._errors, strict=True))
        error, digest = (noise / signal) ** 0.5 if signal else 0, self._digest.hexdigest()
        self._save(checkpoints.INDEX, {"metadata": {}, "weight_map": self._weight_map})
        self._save(checkpoints.MANIFEST, self._manifest | {"sha256": digest})
        print(f"Quantised {len(self._errors)} experts to int8, losing {error:.3%} (relative RMS)")
        print(f"Wrote {self._output}, sha256 {digest}", flush=True)

    def _save(self, name: str, content: object) -> None:
        with explained(f"write to {self._output}"):
            files.replace_file(self._output / name, json.dumps(content, indent=1).encode())
