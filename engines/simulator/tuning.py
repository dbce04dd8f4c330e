"""The constants that no data sheet gives. `python -m benchmarks.simulator_fit` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each up to `nic` is a share of a peak rate."""

    products: float  # a large matrix product
    attention: float  # fused attention over a long sequence
    fp8: float = 0.933  # an FP8 product's share of its peak, relative to a BF16 product's
    memory: float = 0.696
    scale_up: float = 0.707
    nic: float = 0.833
    overlap: float = 0.716  # of traffic that is asked to overlap, the share that does
    ep_overlap: float = 0.631  # less, since dispatch kernels take multiprocessors from the rest
    call_s: float = 493e-6  # the host's time to launch one layer of a model, there and back
    skew: float = 0.091  # learned routing: standard deviation of a rank's load over its mean


TUNINGS = {
    "ampere": Tuning(products=0.856, attention=0.65),
    "hopper": Tuning(products=0.693, attention=0.613),
    "blackwell": Tuning(products=0.506, attention=0.497),
}
