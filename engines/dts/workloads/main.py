"""One rank of a `dts` profile's job, started by torchrun or srun."""

import json
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from datetime import timedelta
from functools import partial
from pathlib import Path

from engines import weights
from engines.dts.quantizing import layout, output, plan, source
from engines.errors import UserError


def main(argv: list[str]) -> None:
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    try:
        _work(_parse(argv))
    except UserError as error:  # worded as argparse does, which readers of logs know
        sys.exit(f"worker.py: error: {error}")


def _parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser()
    parser.add_argument("--task", type=json.loads, action="append")
    for name in ("policy", "device", "checkpoint", "output"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--bits", type=int, default=8)
    parser.add_argument("--afresh", action="store_true")
    for name in ("threads", "group-size", "clip-candidates", *source.GENERATED):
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
    planned = None if args.task else _plan(args)  # first, as a download may outlast any timeout
    join_ranks("nccl" if on_gpu else "gloo", timedelta(minutes=30))
    if planned:
        from engines.dts.workloads import quantize

        folder = args.output or Path(os.environ.get("MOETUI_JOB_FOLDER", ""), output.IN_THE_JOB)
        options = {"policy": args.policy, "device": args.device, "afresh": args.afresh}
        quantize.run(planned, Path(folder).absolute(), **options)
    else:
        scheduler = stand_ins.scheduled(args.task, args.policy)
        torch.distributed.barrier()  # so that a rank's slow start is not counted
        scheduler.run()
    torch.distributed.destroy_process_group()


def _plan(args: Namespace) -> plan.Plan:
    if args.checkpoint:
        judge = partial(layout.refuse_by_config, args.checkpoint)
        model = source.checkpoint(weights.obtain(args.checkpoint, judge))
    else:
        model = source.generated(**{name: vars(args)[name] for name in source.GENERATED})
    return plan.of(model, args.bits, args.group_size, args.clip_candidates)
