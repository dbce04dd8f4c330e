"""The constants that no data sheet gives. `python -m benchmarks.simulator_fit` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each but the last three is a share of a peak rate."""

    products: float  # a large matrix product
    attention: float  # fused attention over a long sequence
    fp8: float = 0.8  # an FP8 product's share of its peak, relative to a BF16 product's
    memory: float = 0.75
    scale_up: float = 0.65
    nic: float = 0.8
    overlap: float = 0.7  # of traffic that is asked to overlap, the share that does
    call_s: float = 350e-6  # the host's time to launch one layer of a model, there and back
    skew: float = 0.3  # learned routing: standard deviation of an expert's load over its mean


TUNINGS = {
    "ampere": Tuning(products=0.85, attention=0.6),
    "hopper": Tuning(products=0.72, attention=0.55),
    "blackwell": Tuning(products=0.65, attention=0.5),
}
