"""What a checkpoint says of the run that saved it, read without torch."""

import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from engines.megatron.loading import pickles

_HEAD_BYTES = 32 << 20  # of a file. Its tensors follow its pickles.
_OF_A_RANK = "model_optim_rng.pt"
_ARGUMENTS = b"argparse\nNamespace"


@dataclass(frozen=True)
class Saved:
    rank_folders: frozenset[str]  # empty for a distributed checkpoint
    args: Mapping[str, Any]
    scheduler: Mapping[str, Any]
    sharding: str | None  # of the distributed optimizer's state

    def size(self, flag: str) -> int | None:
        value = self.args.get(flag.replace("-", "_"))
        return value if type(value) is int else None


def of(place: Path) -> Saved | None:
    """Of the folder of one step. None if it is not Megatron's."""
    try:
        names = {path.name for path in place.iterdir()}
    except (OSError, ValueError):
        return None
    ranks = frozenset(name for name in names if name.startswith("mp_rank_"))
    # From 0.18 the first rank writes, among its shards, what used to be common.pt.
    shards = sorted(name for name in names if name.startswith("__0_"))[:2]
    holders = [f"{min(ranks)}/{_OF_A_RANK}"] if ranks else [*names & {"common.pt"}] or shards
    if not holders:
        return None
    state = next(filter(None, (_state_in(place / name) for name in holders)), {})
    args, scheduler, content = (
        table if isinstance(table := state.get(key), dict) else {}
        for key in ("args", "opt_param_scheduler", "content_metadata")
    )
    sharding = content.get("distrib_optim_sharding_type")
    if "ckpt_fully_parallel_save" in args and not content:
        is_parallel = args["ckpt_fully_parallel_save"]
        sharding = "fully_sharded_model_space" if is_parallel else "dp_zero_gather_scatter"
    return Saved(ranks, args, scheduler, sharding if isinstance(sharding, str) else None)


def _state_in(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if path.is_file():
            return _read(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=8)
def _read(path: Path, _written: int) -> dict[str, Any]:
    """torch.save stores its pickle uncompressed, as the first entry of a zip file."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    entry = head.rindex(b"data.pkl", 0, head.index(_ARGUMENTS))
    stream = io.BytesIO(head)
    stream.seek(entry + len("data.pkl") + _padding(head, entry))
    state = pickles.read(stream)
    state = state[0] if isinstance(state, list) and state else state
    return state if isinstance(state, dict) else {}


def _padding(head: bytes, entry: int) -> int:
    """The length of the extra field, which a zip entry's header gives."""
    header = head.rindex(b"PK\x03\x04", 0, entry)
    return int.from_bytes(head[header + 28 : header + 30], "little")
