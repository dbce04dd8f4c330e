"""The constants of the estimate. `python -m benchmarks.serving_fit` fits them to measurements."""

from typing import NamedTuple


class MemoryTuning(NamedTuple):
    logit_copies: float = 4.91  # that the sampler holds at its peak, as 32-bit floats
    old_logit_copies: float = 9.99  # before vLLM 0.17
    hidden_copies: float = 21.1  # of each batched token's hidden state, at a layer's peak
    context_gib: float = 0.263  # outside PyTorch, on a lone GPU
    collectives_gib: float = 1.46  # more, with others
    graphs_gib: float = 0.801  # counted from vLLM 0.21 on


class SpeedTuning(NamedTuple):
    bandwidth: float = 0.625  # share of the memory's peak
    dense: float = 0.379  # share of the peak FLOP/s, as are the next three
    experts: float = 0.274
    dequantizing: float = 0.228  # experts whose weights are widened inside the product
    attention: float = 0.482
    link: float = 0.271  # share of a link's peak
    spread: float = 0.404  # of routing: 1 if each token chose its experts independently
    kernel_us: float = 4.23  # the least that one takes inside a CUDA graph
    launch_us: float = 31.6  # the host's time for one outside a graph
    collective_us: float = 10.3
    sequence_us: float = 16.7  # sampling and bookkeeping, for each request in a step
    request_ms: float = 17.3  # HTTP and tokenising
    passes: float = 4.96  # through memory, of a token's copy for one expert
    step_us: float = 2530.0  # the scheduler's time between steps, where it does not work ahead
    scheduling_us: float = 28.5  # and its time for each request then


class Scales(NamedTuple):
    """A calibration: how many times longer each kind of work takes than predicted."""

    fixed: float = 1.0  # kernels' and collectives' latency, and the host
    memory: float = 1.0
    compute: float = 1.0  # products, and the traffic between GPUs


MEMORY, SPEED, UNSCALED = MemoryTuning(), SpeedTuning(), Scales()
# At least 9 in 10 measurements are within these factors of a fit that has not seen their family.
TPOT_RANGE, TTFT_RANGE = 1.4, 1.55
