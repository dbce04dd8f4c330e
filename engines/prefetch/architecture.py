"""What can be told of a model to stream before MLX loads it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines import weights
from engines.errors import UserError
from engines.models import reading
from engines.prefetch import blobs
from engines.prefetch.settings import Sizes


def checkpoint_of(path: Path) -> Path:
    """The folder of a model's files. A folder of blobs stands for the one that it was made of."""
    if (path / blobs.INDEX).exists():
        return Path(blobs.read_index(path).checkpoint)
    weights.shards(path)
    return weights.folder_of(path)


def sizes(config: Mapping[str, Any]) -> Sizes | None:
    """None for a family that moetui's reader does not know, since mlx-lm may."""
    try:
        experts = reading.read(config).experts
    except ValueError:
        return None
    if not experts:
        raise UserError("the model has no layer with experts")
    return Sizes(len(experts), experts[0].count, experts[0].top_k)
