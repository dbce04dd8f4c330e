"""The constants that no data sheet gives. `python -m benchmarks.simulator_fit` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each up to `nic` is a share of a peak rate."""

    products: float  # a large matrix product
    attention: float  # fused attention over a long sequence
    fp8: float = 0.937  # an FP8 product's share of its peak, relative to a BF16 product's
    memory: float = 0.692
    scale_up: float = 0.702
    nic: float = 0.83
    overlap: float = 0.713  # of traffic that is asked to overlap, the share that does
    ep_overlap: float = 0.63  # less, since dispatch kernels take multiprocessors from the rest
    call_s: float = 494e-6  # the host's time to launch one layer of a model, there and back
    skew: float = 0.09  # learned routing: standard deviation of a rank's load over its mean


TUNINGS = {
    "ampere": Tuning(products=0.853, attention=0.65),
    "hopper": Tuning(products=0.68, attention=0.613),
    "blackwell": Tuning(products=0.504, attention=0.497),
}
