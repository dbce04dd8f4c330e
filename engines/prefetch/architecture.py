"""What can be told of a model to stream before MLX loads it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines import weights
from engines.errors import UserError
from engines.models import reading
from engines.prefetch import blobs
from engines.prefetch.settings import Sizes


def config_of(path: Path) -> dict[str, Any]:
    """Of a checkpoint, or of the blobs that were made of one."""
    if blobs.are_in(path):
        return blobs.read_index(path).config
    weights.shards(path)
    return weights.read_object(weights.folder_of(path) / weights.CONFIG)


def require_readable(config: Mapping[str, Any]) -> None:
    """mlx-lm takes all packed integers of compressed-tensors for one kind, whatever they are."""
    match config:
        case {"quantization": {}}:
            return
        case {"quantization_config": {"format": "pack-quantized", "config_groups": dict(groups)}}:
            for group in groups.values():
                match group:
                    case {"weights": {"num_bits": 4, "group_size": 32, "symmetric": True}}:
                        continue
                raise UserError(
                    "mlx-lm cannot read this model's compressed-tensors weights: stream the"
                    " original model, or what mlx_lm.convert -q makes of it"
                )


def sizes(config: Mapping[str, Any]) -> Sizes | None:
    """Raises UserError for a model that cannot be streamed.

    None for a family that moetui's reader does not know, since mlx-lm may.
    """
    require_readable(config)
    try:
        experts = reading.read(config).experts
    except ValueError:
        return None
    if not experts:
        raise UserError("the model has no layer with experts: choose a mixture-of-experts model")
    return Sizes(len(experts), experts[0].count, experts[0].top_k)
