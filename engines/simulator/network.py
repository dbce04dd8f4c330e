"""How long collectives take, within a scale-up domain and across them."""

import math

from engines.simulator.scenario import Scenario

_LAUNCH_S = 15e-6
_HOP_S = 1.5e-6  # within a domain
_NIC_HOP_S = 6e-6


class Network:
    """A group is `size` ranks, `stride` apart. Bytes are those of one rank's whole tensor."""

    def __init__(self, scenario: Scenario) -> None:
        gpu, tuning, self._scale = scenario.gpu, scenario.tuning, scenario.scales.network
        self._domain = gpu.scale_up_domain
        self._near = gpu.scale_up_gb_s * 1e9 * tuning.scale_up
        self._far = gpu.nic_gb_s * 1e9 * tuning.nic

    def neighbours(self, stride: int, size: int) -> int:
        """How many of a group share a domain."""
        return max(min(self._domain // stride, size), 1)

    def ring(self, count: float, stride: int, size: int) -> float:
        """An all-gather or a reduce-scatter. An all-reduce is one of each."""
        if size == 1 or not count:
            return 0.0
        near = self.neighbours(stride, size)
        # NCCL runs a ring through the NIC of each member in the domain.
        rate = self._near if near == size else min(self._near, self._far * near)
        latency = _LAUNCH_S + (size - 1) * _HOP_S + (size / near - 1) * _NIC_HOP_S
        return (latency + count * (size - 1) / size / rate) * self._scale

    def all_to_all(self, count: float, stride: int, size: int) -> float:
        if size == 1:
            return 0.0
        near = self.neighbours(stride, size)
        inside, outside = count * (near - 1) / size, count * (size - near) / size
        latency = _LAUNCH_S + (near - 1) * _HOP_S + (size - near) * _NIC_HOP_S
        return (latency + max(inside / self._near, outside / self._far)) * self._scale

    def dispatch(self, count: float, stride: int, size: int, top_k: int, reach: float) -> float:
        """DeepEP and its like, which send a token once to each domain and fan it out there.

        `count` is of the tokens before they are copied. A token may visit `reach` of the experts.
        """
        if size == 1:
            return 0.0
        near = self.neighbours(stride, size)
        domains = math.ceil(size / near)
        inside = count * _visited(size * reach, top_k) * (near - 1) / near
        outside = count * _visited(domains * reach, top_k) * (domains - 1) / domains
        latency = 3 * _LAUNCH_S + (domains - 1) * _NIC_HOP_S
        return (latency + max(inside / self._near, outside / self._far)) * self._scale

    def send(self, count: float, stride: int, size: int) -> float:
        """To the next rank of a group, over the slowest such link."""
        is_near = self.neighbours(stride, size) == size
        return (_LAUNCH_S + count / (self._near if is_near else self._far)) * self._scale


def _visited(places: float, draws: int) -> float:
    """How many of the places are drawn at least once."""
    places = max(places, 1.0)
    return places * (1 - (1 - 1 / places) ** draws)
