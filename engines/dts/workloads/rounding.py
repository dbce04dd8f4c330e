"""Symmetric integers with a scale for each group of inputs, packed as compressed-tensors does."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch

from engines.dts.quantizing.plan import Scheme

_TIGHTEST = {8: 0.9, 4: 0.75}  # by bits: the share of a group's range at which the search ends
_FINEST = {torch.float16: 2.0**-24}  # scale, which a group of zeros gets
_CPU_BLOCK = 1 << 17  # elements, which stay in cache from the first pass to the last


class Rounded(NamedTuple):
    packed: Any
    scales: Any
    noise: float  # the sums of squares of the error and of the weights
    signal: float


def quantize(weight: Any, scheme: Scheme) -> Rounded:
    """The scales have the weight's type, and the values are rounded for the scales as stored."""
    rows, inputs = weight.shape
    step = rows if weight.is_cuda else max(1, _CPU_BLOCK // inputs)
    blocks = [_block(block, scheme) for block in weight.split(step)]
    packed, scales, noise, signal = zip(*blocks, strict=True)
    return Rounded(torch.cat(packed).cpu(), torch.cat(scales).cpu(), sum(noise), sum(signal))


@lru_cache(maxsize=4)
def _scratch(size: int, device: Any) -> tuple[Any, Any]:
    """New memory for each block would cost more in page faults than the arithmetic does."""
    return torch.empty(size, device=device), torch.empty(size, device=device)


def _block(weight: Any, scheme: Scheme) -> Rounded:
    (rows, inputs), stored, middle = weight.shape, weight.dtype, 1 << (scheme.bits - 1)
    width = scheme.group_size or inputs
    groups, work = (each.view(-1, width) for each in _scratch(weight.numel(), weight.device))
    groups.view(rows, inputs).copy_(weight)
    # The finest step at which nothing is off by more than half of one. Below 0 there is one more.
    widest = torch.maximum(
        groups.amax(1, keepdim=True) / (middle - 0.5),
        groups.amin(1, keepdim=True) / -(middle + 0.5),
    )

    def scale_at(share: float) -> Any:
        return (widest * share).clamp_(min=_FINEST.get(stored, 1e-30)).to(stored).float()

    def values_at(scale: Any) -> Any:
        return torch.div(groups, scale, out=work).round_().clamp_(-middle, middle - 1)

    def error_of(values: Any, scale: Any) -> Any:
        return torch.addcmul(groups, values, scale, value=-1, out=work)

    scale = scale_at(1)
    if (count := scheme.candidates) > 1:
        tried = [scale_at(1 - (1 - _TIGHTEST[scheme.bits]) * n / count) for n in range(count)]
        errors = [torch.linalg.vector_norm(error_of(values_at(s), s), dim=1) for s in tried]
        scale = torch.cat(tried, 1).gather(1, torch.stack(errors, 1).argmin(1, keepdim=True))
    packed = _packed((values := values_at(scale)).view(rows, inputs), scheme.bits)
    noise, signal = (_squares(each.view(-1)) for each in (error_of(values, scale), groups))
    return Rounded(packed, scale.view(rows, -1).to(stored), noise, signal)


def _squares(flat: Any) -> float:
    return float(torch.linalg.vector_norm(flat)) ** 2


def _packed(values: Any, bits: int) -> Any:
    """Each is raised to be 0 or more, and the first takes the lowest bits of an int32."""
    if rest := -values.shape[1] % (32 // bits):
        values = torch.nn.functional.pad(values, (0, rest))
    small = values.to(torch.int8).view(torch.uint8).add_(1 << (bits - 1))
    if bits == 4:
        pairs = small.view(torch.int16)
        small = (pairs | pairs >> 4).to(torch.uint8)
    return small.view(torch.int32)
