"""Writes a made-up log of Megatron on 8 nodes, of any size, in which one rank runs out of memory.

Each step prints one iteration line and 19 others: 15 of NCCL's, three warnings, and one harmless
line that holds "error". Evaluation comes every 500 steps and a checkpoint every 2,000.
"""

import atexit
import random
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

GB = 10**9
KEYWORD = "Tried to allocate 3.42 GiB"
FAILING_RANK, FAILING_HOST = 43, "node-05"

_NODES, _PER_NODE = 8, 8
_VARIETY = 1009  # steps after which the chatter repeats
_ARGUMENTS = {
    "bf16": True,
    "distributed_timeout_minutes": 10,
    "error_injection_rate": 0,
    "error_injection_type": "transient_error",
    "eval_interval": 500,
    "eval_iters": 10,
    "global_batch_size": 512,
    "hidden_size": 4096,
    "log_interval": 1,
    "num_experts": 64,
    "num_layers": 32,
    "save_interval": 2000,
    "seq_length": 4096,
    "world_size": _NODES * _PER_NODE,
    **{f"other_setting_{number:03}": None for number in range(700)},
}
_WARNINGS = (
    "[rank{rank}]:[W908 14:01:21.{n:09} ProcessGroupNCCL.cpp:4561] Warning: [PG ID 0 Rank {rank}]"
    " using GPU {gpu} to perform barrier as devices used by this process are currently unknown.",
    "/opt/Megatron-LM/megatron/core/tensor_parallel/layers.py:{gpu}91: FutureWarning:"
    " `torch.cuda.amp.custom_fwd(args...)` is deprecated.",
    "WARNING:megatron.core.transformer.moe.router:rank {rank} dropped {n} tokens over capacity",
)
_HARMLESS = (
    "wandb: Network error (ConnectionError), entering retry loop.",
    "{host}:{pid}:{pid} [{gpu}] NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared"
    " object file: No such file or directory",
    "[W908 14:01:21.{n:09} Utils.hpp:136] Warning: Environment variable NCCL_ASYNC_ERROR_HANDLING"
    " is deprecated; use TORCH_NCCL_ASYNC_ERROR_HANDLING instead (function operator())",
    "[rank{rank}] fp8 quantization error of layer {gpu}: 0.00{n}",
)
_COLLECTIVE = (
    "{host}:{pid}:{pid} [{gpu}] NCCL INFO AllReduce: opCount {n:x} sendbuff 0x7f{n:010x} recvbuff"
    " 0x7f{n:010x} count {n} datatype 9 op 0 root 0 comm 0x55{n:010x} [nranks=8]"
)


@cache
def gigabyte() -> Path:
    """One log for all the benchmarks, which leave it as they found it."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    write(log := Path(folder, "big.log"), GB)
    return log


@contextmanager
def temporary(size: int, *, chatter: bool = True) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write(log := Path(folder, "big.log"), size, chatter=chatter)
        yield log


def write(path: Path, size: int, *, chatter: bool = True) -> None:
    """Without `chatter`, nearly every line is an iteration line."""
    chance = random.Random(0)
    between = [_chatter(chance) if chatter else "" for _ in range(_VARIETY)]
    began = datetime(2025, 9, 8, 14, 2, 11)
    with path.open("w", encoding="ascii") as log:
        written, step = log.write(_start_up()), 0
        while written < size:
            step += 1
            line = _iteration(step, began + timedelta(seconds=2 * step), chance)
            written += log.write(between[step % _VARIETY] + line + _pauses(step))
        log.write(_ending())


def _said_by(rank: int, line: str, n: int = 0) -> str:
    node, gpu = divmod(rank, _PER_NODE)
    filled = line.format(rank=rank, gpu=gpu, host=f"node-{node:02}", pid=7000 + rank, n=n)
    return f"{node}: {filled}\n"


def _start_up() -> str:
    lines = [
        "0: ------------------------ arguments ------------------------\n",
        *(f"0:   {name} {'.' * (48 - len(name))} {value}\n" for name, value in _ARGUMENTS.items()),
        "0: -------------------- end of arguments ---------------------\n",
    ]
    joined = "{host}:{pid}:{pid} [{gpu}] NCCL INFO comm 0x55 rank {rank} nranks 64 - Init COMPLETE"
    lines += [_said_by(rank, joined) for rank in range(_NODES * _PER_NODE)]
    return "".join(lines) + "0: [before the start of training step] datetime: 2025-09-08 14:02:11\n"


def _chatter(chance: random.Random) -> str:
    lines = [*[_COLLECTIVE] * 15, *_WARNINGS, chance.choice(_HARMLESS)]
    chance.shuffle(lines)
    ranks = _NODES * _PER_NODE
    return "".join(_said_by(chance.randrange(ranks), x, chance.getrandbits(26)) for x in lines)


def _iteration(step: int, time: datetime, chance: random.Random) -> str:
    noise = chance.random()
    return (
        f"7:  [{time}] iteration {step:8}/99999999 | consumed samples: {512 * step:12} |"
        f" elapsed time per iteration (ms): {1960 + 80 * noise:.1f} |"
        f" throughput per GPU (TFLOP/s/GPU): {245 - 10 * noise:.1f} | learning rate: 2.400000E-04 |"
        f" global batch size:   512 | lm loss: {2 + 9 / step**0.3 + chance.random() / 20:E} |"
        f" load_balancing_loss: {1 + noise / 10:E} | loss scale: 1.0 |"
        f" grad norm: {0.3 + chance.random() / 3:.3f} | num zeros: 0 |"
        " number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def _pauses(step: int) -> str:
    if step % 500:
        return ""
    loss = 2.05 + 9 / step**0.3
    said = (
        "7:     evaluate .......................................: (6401.18, 6450.12)\n"
        f"7:  validation loss at iteration {step} | lm loss value: {loss:E} |"
        f" lm loss PPL: {2.71828**loss:E} | \n"
    )
    if step % 2000 == 0:
        said += (
            f"0: saving checkpoint at iteration {step:7} to /scratch/ckpt in torch_dist format\n"
            f"0:   successfully saved checkpoint from iteration {step:7} to /scratch/ckpt\n"
        )
    return said


def _ending() -> str:
    failing = [
        "[rank{rank}]: Traceback (most recent call last):",
        '[rank{rank}]:   File "/opt/Megatron-LM/pretrain_gpt.py", line 312, in <module>',
        "[rank{rank}]:     pretrain(",
        f"[rank{{rank}}]: torch.OutOfMemoryError: CUDA out of memory. {KEYWORD}.",
        "E0908 14:02:44.279000 6900 torch/distributed/elastic/multiprocessing/api.py:874] failed"
        " (exitcode: 1) local_rank: {gpu} (pid: {pid}) of binary: /usr/bin/python3",
    ]
    waiting = [
        "[rank{rank}]:[E908 14:12:43.238936632 ProcessGroupNCCL.cpp:632] [Rank {gpu}] Watchdog"
        " caught collective operation timeout: WorkNCCL(SeqNum=88214, OpType=ALLTOALL_BASE,"
        " Timeout(ms)=600000) ran for 600075 milliseconds before timing out.",
        "[rank{rank}]: torch.distributed.DistBackendError: NCCL error: remote process exited or"
        " there was a network error, NCCL version 2.25.1",
        "W0908 14:12:45.230000 6900 torch/distributed/elastic/multiprocessing/api.py:900] Sending"
        " process {pid} closing signal SIGTERM",
    ]
    others = [rank for rank in range(_NODES * _PER_NODE) if rank != FAILING_RANK]
    return "".join(
        [
            *(_said_by(FAILING_RANK, line) for line in failing),
            *(_said_by(rank, line) for line in waiting for rank in others),
            *(f"srun: error: node-{n:02}: task {n}: Exited with exit code 1\n" for n in range(8)),
        ]
    )
