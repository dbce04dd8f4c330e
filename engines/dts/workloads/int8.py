"""Symmetric int8 with a scale for each row, and a search for where to clip."""

from typing import Any

import torch

_LEVELS = 127
_TIGHTEST = 0.5  # of a row's largest magnitude
_CPU_BLOCK = 1 << 17  # elements, which stay in cache through the search


def quantize(weight: Any, candidates: int) -> tuple[Any, Any]:
    """Values and scales, such that `values * scales` has the least squared error of those tried."""
    block = weight.numel() if weight.is_cuda else _CPU_BLOCK
    blocks = weight.float().split(max(1, block // weight.shape[1]))
    values, scales = zip(*(_search(rows, candidates) for rows in blocks), strict=True)
    return torch.cat(values), torch.cat(scales)


def _search(rows: Any, candidates: int) -> tuple[Any, Any]:
    peak = rows.abs().amax(dim=1, keepdim=True)
    unclipped = (peak / _LEVELS).clamp(min=torch.finfo(torch.float32).tiny)
    best, least = unclipped, torch.full_like(peak, torch.inf)
    scratch = torch.empty_like(rows)
    for number in range(candidates):
        share = 1 - (1 - _TIGHTEST) * number / candidates
        scale = unclipped * share
        _round(rows, scale, scratch).mul_(scale).sub_(rows)
        error = scratch.square_().sum(dim=1, keepdim=True)
        best, least = torch.where(error < least, scale, best), torch.minimum(error, least)
    return _round(rows, best, scratch).to(torch.int8), best


def _round(rows: Any, scale: Any, out: Any) -> Any:
    return torch.div(rows, scale, out=out).round_().clamp_(-_LEVELS, _LEVELS)
