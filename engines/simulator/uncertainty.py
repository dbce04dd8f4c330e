"""How far a real step may be from its estimate, and why."""

import math
from typing import NamedTuple

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.simulator.scenario import Scenario
from engines.simulator.step_time import Times

# About nine in ten runs like the published ones lie within this factor of their estimate.
_SPREAD = 1.2
_MOST_GPUS_MEASURED = 2048
_OLDEST_MEASURED = (0, 14)
_SLOWEST_MEASURED_LINK = 200  # GB/s


class Doubt(NamedTuple):
    """The factors by which it alone may make a step faster or slower."""

    cause: str
    faster: float
    slower: float


def doubts(run: MegatronConfig, scenario: Scenario, times: Times) -> list[Doubt]:
    """The ways in which the launch is unlike most that were measured."""
    gpu, step_s = scenario.gpu, sum(times)
    mixers = {kind.mixer for kind in parameters.census(run)} - {"", "attention", "mamba"}
    is_learned = run.has_moe_layers and run.ep > 1 and scenario.imbalance is None
    is_learned &= not run.moe_router_force_load_balancing and run.capacity is None
    is_plain = run.moe_token_dispatcher_type != "flex"
    is_ring = run.cp > 2 and run.cp_comm_type[0] != "a2a"
    found: list[Doubt] = []

    def doubt(holds: object, cause: str, faster: float, slower: float) -> None:
        found.extend([Doubt(cause, faster, slower)] * bool(holds))

    if not scenario.is_calibrated:  # which settles all that is of the model or the cluster
        is_tuning = "sft" in run.given or (run.finetune and is_learned and not run.mock_data)
        is_unmeasured = not gpu.verified or gpu.scale_up_gb_s < _SLOWEST_MEASURED_LINK
        doubt(is_learned, "routing is learned, and may be uneven", 1, 1.25)
        doubt(is_tuning, "fine-tuning data may route unevenly, and be padded", 1.1, 2)
        doubt(run.version < _OLDEST_MEASURED, "this Megatron is older than most measured", 1, 1.6)
        doubt(is_unmeasured, f"no run on {gpu.name} was measured", 1.3, 1.6)
        is_early = gpu.name.startswith("A100") and run.has_moe_layers
        doubt(is_early, "only one run with experts was timed on an A100", 1, 1.4)
        doubt(mixers, "no run with linear or sparse attention was timed", 1.2, 1.6)
        doubt(run.transformer_impl == "local", "no run with local layers was timed", 1.2, 1.5)
        doubt(parameters.left_out(run), "some flags are not modelled", 1.3, 1.5)
        doubt("muon" in run.optimizer, "no run with Muon was timed", 1, 1.2)
    offloads = times.offload > 0.02 * step_s or run.optimizer_cpu_offload
    traffic = times.ep + times.dp + times.cp
    doubt(offloads, "few runs with offloading were timed", 1.1, 1.3)
    doubt(run.uses_fsdp and run.has_moe_layers, "no run with FSDP and experts was timed", 1.15, 1.4)
    doubt(is_ring, "no run with ring CP above 2 was timed", 1.1, 1.3)
    peers = run.ep * run.etp * run.has_moe_layers
    is_far = peers > (8 if is_plain else gpu.scale_up_domain)
    doubt(is_far, "experts' traffic between nodes varies", 1.15, 1.4)
    doubt(times.host > 0.25 * step_s, "the host sets the pace, and hosts differ", 1.3, 1.6)
    doubt(traffic > 0.35 * step_s, "the network sets the pace, and networks differ", 1.15, 1.4)
    doubt(run.ranks > _MOST_GPUS_MEASURED, "no run on so many GPUs was measured", 1, 1.2)
    return found


def factors(found: list[Doubt]) -> tuple[float, float]:
    """Of the estimate, at the two ends of its range. The causes are taken as independent."""
    faster = math.hypot(math.log(_SPREAD), *(math.log(doubt.faster) for doubt in found))
    slower = math.hypot(math.log(_SPREAD), *(math.log(doubt.slower) for doubt in found))
    return math.exp(-faster), math.exp(slower)
