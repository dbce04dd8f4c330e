"""The constants that no data sheet gives. `python -m benchmarks.simulator_fit` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each up to `nic` is a share of a peak rate."""

    products: float  # a large matrix product
    attention: float  # fused attention over a long sequence
    fp8: float = 0.982  # an FP8 product's share of its peak, relative to a BF16 product's
    mxfp8: float = 0.986  # relative to that, with a scale for every 32 elements
    fp4: float = 0.782  # as fp8 is
    memory: float = 0.586
    scale_up: float = 0.647
    nic: float = 0.84
    overlap: float = 0.742  # of traffic that is asked to overlap, the share that does
    ep_overlap: float = 0.617  # less, since dispatch kernels take multiprocessors from the rest
    scan: float = 0.425  # of memory, for the kernels of Mamba and linear attention
    call_s: float = 490e-6  # the host's time to launch one layer of a model, there and back
    rack_power: float = 1.14  # the clock that an NVL72 rack sustains, over an air-cooled node's
    skew: float = 0.0928  # learned routing: standard deviation of a rank's load over its mean


TUNINGS = {
    "ampere": Tuning(products=0.899, attention=0.638),
    "hopper": Tuning(products=0.742, attention=0.618),
    "blackwell": Tuning(products=0.492, attention=0.468),
    "blackwell-ultra": Tuning(products=0.607, attention=0.667),
}
