"""Quantises a model's experts. A task reads, rounds and writes one file, so no weight is synced."""

import math
import time
import zlib
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError
from safetensors.torch import save_file

from engines.dts.quantizing import output, report
from engines.dts.quantizing.layout import Piece
from engines.dts.quantizing.output import Output, Written
from engines.dts.quantizing.plan import Plan
from engines.dts.scheduler.api import DistributedTaskScheduler
from engines.dts.scheduler.tasks import SchedulerError
from engines.dts.workloads import rounding
from engines.errors import UserError, explained
from engines.weights import Stored

_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_ROUNDING_COST = 6  # of a byte, where copying one costs 1


def run(plan: Plan, folder: Path, *, policy: str, device: str, afresh: bool = False) -> None:
    """With `afresh` it does all the work, for a measurement, whatever has been done before."""
    out, is_first = Output(folder, plan), dist.get_rank() == 0
    is_whole = [out.is_whole and not afresh]
    if is_first and not is_whole[0]:
        out.prepare(afresh=afresh)
    dist.broadcast_object_list(is_whole)
    if not is_whole[0]:
        files = _write_all(plan, out, policy, device)
        if is_first:
            out.finish(files, report.of(plan, files))
    if is_first:
        manifest = output.manifest(folder)
        for row in manifest["layers"]:
            report.say("layer", row)
        report.say("result", result := {**manifest["result"], "path": str(folder)})
        print(
            f"{'Found' if is_whole[0] else 'Wrote'} {folder}: {result['experts']:,} experts in"
            f" int{result['bits']}, with an error of {result['error_percent']:.3g}%",
            flush=True,
        )
    dist.barrier()


def _write_all(plan: Plan, out: Output, policy: str, device: str) -> dict[str, Written]:
    def quantize_file(name: str) -> Written:
        start, cpu_start = time.perf_counter(), time.process_time()
        written = (kept := out.kept(name)) or _write(plan, name, out, device)
        seconds = time.perf_counter() - start
        cpu_s = time.process_time() - cpu_start if device == "cpu" else seconds
        times = {"seconds": round(seconds, 3), "cpu_s": round(cpu_s, 3)}
        report.say("file", {"name": name, "kept": bool(kept), **times})
        return written

    scheduler = DistributedTaskScheduler(torch.nn.Module(), policy=policy)
    for name, pieces in plan.files.items():
        cost = sum(piece.nbytes * (_ROUNDING_COST if piece.is_expert else 1) for piece in pieces)
        scheduler.submit(quantize_file, (name,), cost=cost)
    try:
        return {name: each.result for name, each in zip(plan.files, scheduler.run(), strict=True)}
    except SchedulerError as error:
        raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None


def _write(plan: Plan, name: str, out: Output, device: str) -> Written:
    tensors, errors = {}, []
    for piece in plan.files[name]:
        weight = load(piece, plan.source.seed)
        if not piece.is_expert:
            tensors[piece.name] = weight
            continue
        rounded = rounding.quantize(weight.to(device), plan.scheme)
        if not math.isfinite(rounded.noise + rounded.signal):
            raise UserError(f"{piece.stored.name} holds a value that is not finite")
        tensors[f"{piece.name}_packed"] = rounded.packed
        tensors[f"{piece.name}_scale"] = rounded.scales
        tensors[f"{piece.name}_shape"] = torch.tensor(weight.shape)
        errors.append((piece.layer, rounded.noise, rounded.signal))
    with explained(f"write to {out.folder}"):
        # safetensors renames a private file into place, so note what mode a new one gets.
        (scratch := out.scratch()).touch()
        mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, {"format": "pt"})  # more keys would come in any order
        except SafetensorError as error:
            raise UserError(f"cannot write to {out.folder}: {error}") from None
        scratch.chmod(mode)
        sizes = {key: tensor.nbytes for key, tensor in tensors.items()}
        out.keep(scratch, name, written := Written(output.digest(scratch), sizes, errors))
    return written


def load(piece: Piece, seed: int | None = None) -> Any:
    if seed is not None:
        return _drawn(piece.stored, seed)
    stored = piece.stored
    if piece.half is not None and not piece.is_transposed:  # the rows are one range of bytes
        shape, start = (stored.shape[0] // 2, stored.shape[1]), piece.half * piece.nbytes
        return _read(stored, shape, start, piece.nbytes)
    weight = _read(stored, stored.shape, 0, stored.nbytes)
    if piece.is_transposed:
        return weight.T if piece.half is None else weight.T.chunk(2)[piece.half]
    return weight if piece.factor == 1 else weight.mul_(piece.factor)


def _read(stored: Stored, shape: tuple[int, ...], start: int, size: int) -> Any:
    """Read and not mapped, or all of the file would come to count as this rank's memory."""
    if stored.dtype not in _TYPES:
        raise UserError(f"{stored.name} in {stored.path} has the unknown type {stored.dtype}")
    content = torch.empty(size, dtype=torch.uint8)
    with explained(f"read {stored.path}"), stored.path.open("rb") as file:
        file.seek(stored.offset + start)
        if file.readinto(content.numpy()) != size:
            raise UserError(f"{stored.path} was cut short while it was being read")
    return content.view(_TYPES[stored.dtype]).reshape(shape)


def _drawn(stored: Stored, seed: int) -> Any:
    """With heavy tails, as trained weights have."""
    draw = torch.Generator().manual_seed(zlib.crc32(f"{seed} {stored.name}".encode()))
    normal = torch.randn(stored.shape, generator=draw)
    return (normal * normal.abs() * 0.01 + (len(stored.shape) == 1)).to(torch.bfloat16)
