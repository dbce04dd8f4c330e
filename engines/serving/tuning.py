"""The constants of the estimate. `python -m benchmarks.serving_fit` fits them to measurements."""

from typing import NamedTuple


class MemoryTuning(NamedTuple):
    logit_copies: float = 5.27  # that the sampler holds at its peak, as 32-bit floats
    old_logit_copies: float = 10.6  # before vLLM 0.17
    hidden_copies: float = 21.8  # of each batched token's hidden state, at a layer's peak
    context_gib: float = 0.263  # outside PyTorch, on a lone GPU
    collectives_gib: float = 1.52  # more, with others
    graphs_gib: float = 0.791  # counted from vLLM 0.21 on


class SpeedTuning(NamedTuple):
    bandwidth: float = 0.575  # share of the memory's peak
    dense: float = 0.294  # share of the peak FLOP/s, as are the next three
    experts: float = 0.261
    dequantizing: float = 0.227  # experts whose weights are widened inside the product
    attention: float = 0.468
    link: float = 0.204  # share of a link's peak
    spread: float = 0.341  # of routing: 1 if each token chose its experts independently
    kernel_us: float = 4.22  # the least that one takes inside a CUDA graph
    launch_us: float = 32.1  # the host's time for one outside a graph
    collective_us: float = 9.77
    sequence_us: float = 20.2  # sampling and bookkeeping, for each request in a step
    request_ms: float = 16.0  # HTTP and tokenising


class Scales(NamedTuple):
    """A calibration: how many times longer each kind of work takes than predicted."""

    fixed: float = 1.0  # kernels' and collectives' latency, and the host
    memory: float = 1.0
    compute: float = 1.0  # products, and the traffic between GPUs


MEMORY, SPEED, UNSCALED = MemoryTuning(), SpeedTuning(), Scales()
# Nine in ten measurements were within these factors of an estimate that had not seen their family.
TPOT_RANGE, TTFT_RANGE = 1.4, 1.55
