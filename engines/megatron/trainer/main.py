"""One rank of the built-in trainer, started by torchrun with Megatron's flags."""

import os
import sys
import warnings
from collections.abc import Callable
from datetime import timedelta

import torch

from engines.megatron.config import MegatronConfig
from engines.megatron.trainer.sizes import derive
from engines.megatron.trainer.support import as_trained
from engines.ranks import join_ranks

_NOT_THE_USERS_DOING = (
    "(?s).*(Transformer Engine|transformer.engine|Apex|absl|deprecated|experimental|not a leaf)"
)


def main(argv: list[str], before_step: Callable[[int], None] = lambda _: None) -> None:
    args = MegatronConfig(argv, int(os.environ["WORLD_SIZE"]))
    sizes = derive(as_trained(args))

    # The same plain layers and optimizer run everywhere, whatever else is installed.
    sys.modules.update(dict.fromkeys(["transformer_engine", "apex"]))  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", _NOT_THE_USERS_DOING)
    ranks_here = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE", "1")
    on_cuda = torch.cuda.device_count() >= int(ranks_here)
    if on_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        from engines.megatron.trainer import cpu

        cpu.adapt()
    join_ranks("nccl" if on_cuda else "gloo", timedelta(minutes=args.distributed_timeout_minutes))

    from engines.megatron.trainer import loop  # imports Megatron, which the lines above prepare

    loop.train(args, sizes, torch.device("cuda" if on_cuda else "cpu"), before_step)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
