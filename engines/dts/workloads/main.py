"""One rank of a `dts` profile's job, started by torchrun or srun."""

import json
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from datetime import timedelta
from pathlib import Path

from engines.errors import UserError

_GENERATED = ("layers", "experts", "hidden", "ffn", "seed")


def main(argv: list[str]) -> None:
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    try:
        _work(_parse(argv))
    except UserError as error:  # worded as argparse does, which readers of logs know
        sys.exit(f"worker.py: error: {error}")


def _parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser()
    parser.add_argument("--task", type=json.loads, action="append")
    for name in ("policy", "device"):
        parser.add_argument(f"--{name}")
    for name in ("checkpoint", "output"):
        parser.add_argument(f"--{name}", type=Path)
    for name in ("threads", "clip-candidates", *_GENERATED):
        parser.add_argument(f"--{name}", type=int)
    return parser.parse_args(argv)


def _work(args: Namespace) -> None:
    import torch

    from engines.dts.workloads import stand_ins
    from engines.ranks import join_ranks

    torch.set_num_threads(args.threads or 1)
    if on_gpu := args.device == "cuda":
        if (rank := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
            raise UserError(f"device is cuda, but local rank {rank} finds only {count} GPUs")
        torch.cuda.set_device(rank)
    join_ranks("nccl" if on_gpu else "gloo", timedelta(minutes=30))
    if args.task:
        scheduler = stand_ins.scheduled(args.task, args.policy)
        torch.distributed.barrier()  # so that a rank's slow start is not counted
        scheduler.run()
    else:
        _quantize(args)
    torch.distributed.destroy_process_group()


def _quantize(args: Namespace) -> None:
    from engines.dts import checkpoints
    from engines.dts.workloads import quantize, sources

    paths = checkpoints.shards(args.checkpoint) if args.checkpoint else []
    shards: list[sources.Shard] = [*map(sources.StoredShard, paths)]
    shards = shards or [sources.GeneratedShard(**{name: vars(args)[name] for name in _GENERATED})]
    output = (args.output or Path(os.environ.get("MOETUI_JOB_FOLDER", ""), "quantized")).absolute()
    if os.environ["RANK"] == "0":
        checkpoints.check_output(output, paths)
    options = {"policy": args.policy, "candidates": args.clip_candidates, "device": args.device}
    quantize.run(shards, output, **options)
