"""What the oracles share: GPUs that are not there, and the wording of a verdict."""

# ruff: noqa: E402  # it sets the environment up before torch loads
import contextlib
import io
import json
import logging
import os
import sys
import traceback
import typing
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

os.environ.update(TORCHDYNAMO_DISABLE="1", CUDA_DEVICE_MAX_CONNECTIONS="1", RANK="0")
os.environ.update(NCCL_ALGO="Ring", NVTE_CPU_OFFLOAD_V1="1")
typing.override = getattr(typing, "override", lambda method: method)  # Python 3.11
warnings.warn = lambda *args, **kwargs: None  # also covers 3.12's skip_file_prefixes
logging.disable(logging.CRITICAL)

import torch
from torch.testing._internal.distributed import fake_pg  # noqa: F401 (registers the backend)

Json = dict[str, Any]
_LACKING = (
    "RNG tracker does not",
    "nvidia_resiliency_ext is required",
    "Torch not compiled",
    "Tried to instantiate dummy",
)


class Reached(BaseException):
    """Megatron passed its checks and wants to compute."""


class Tripwire:
    """Takes the place of a tensor or function; the first use raises Reached."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Reached

    __getattr__ = __mul__ = __call__

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        raise Reached


class CudaToMeta(torch.overrides.TorchFunctionMode):
    """Allocates on the meta device whatever is asked for on a GPU."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "meta"
        return func(*args, **kwargs)


def hopper_gpus() -> None:
    torch.cuda.device_count = lambda: 8
    torch.cuda.current_device = lambda: "meta"
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(major=9, minor=0)
    torch.cuda.set_device = torch.cuda.synchronize = lambda *_: None
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.Tensor.cuda = lambda self, *_, **__: self
    torch.cuda.Stream = torch.cuda.Event = MagicMock
    torch.distributed.ProcessGroupNCCL = MagicMock()
    # Every process group uses torch's fake backend, which talks to nobody.
    new_group = torch.distributed.new_group
    torch.distributed.new_group = lambda ranks=None, **_: new_group(ranks)


def fused_adam() -> None:
    """Megatron looks at the signature of Transformer Engine's."""

    def adam(
        master_weights, master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad
    ): ...

    sys.modules["transformer_engine.pytorch.optimizers"] = SimpleNamespace(FusedAdam=adam)


def reject_command_line(message: str) -> None:
    raise ValueError(message)


def plain_norm(config: Any, hidden_size: int, **_: Any) -> torch.nn.Module:
    return getattr(torch.nn, config.normalization)(hidden_size)


def until_compute(function: Callable, *args: Any, **kwargs: Any) -> None:
    with contextlib.suppress(Reached):
        function(*args, **kwargs)


def describe(error: BaseException) -> Json:
    """The message of a rejection and the innermost Megatron line that raised it."""
    site = Path(sys.modules["megatron.core.utils"].__file__).parents[2]
    frames = traceback.extract_tb(error.__traceback__)
    last = [f for f in frames if Path(f.filename).is_relative_to(site / "megatron")][-1]
    message = " ".join(str(error).split()) or last.line
    # These point at a gap in the pretend cluster, not at the launch.
    undecided = (
        isinstance(error, (AttributeError, ImportError, NameError, TypeError))
        or Path(frames[-1].filename).is_relative_to(site / "torch")
        or message.startswith(_LACKING)
    )
    return {
        "ok": None if undecided else False,
        "reason": f"{type(error).__name__}: {message}",
        "where": f"{Path(last.filename).relative_to(site)}:{last.lineno}",
    }


def serve(answer: Callable[[Json], Json]) -> None:
    # Megatron's calls of exit() close sys.stdin.
    for line in filter(str.strip, os.fdopen(os.dup(0))):
        with contextlib.redirect_stdout(io.StringIO()), CudaToMeta():
            result = answer(json.loads(line))
        print(json.dumps(result), flush=True)
