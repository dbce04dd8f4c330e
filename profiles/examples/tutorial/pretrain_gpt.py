"""Stands in for Megatron's pretrain_gpt.py on a machine with no GPU.

It trains with moetui's built-in trainer. With FAULT=crash or FAULT=hang, rank 1's data loader
fails at step 25, unless the run has continued from a checkpoint.
"""

import os
import sys
import time

from engines.megatron.trainer.main import main

steps: list[int] = []


def read_shard(step: int) -> None:
    steps.append(step)
    if os.environ["RANK"] != "1" or step != 25 or steps[0] != 1:
        return
    if os.environ.get("FAULT") == "crash":
        raise OSError(116, "Stale file handle", "data/shard_00017.bin")
    if os.environ.get("FAULT") == "hang":
        time.sleep(3600)  # the file server never answers


main(sys.argv[1:], before_step=read_shard)
