"""GPUs, with the links between them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """Rates are dense, for one GPU and one direction."""

    name: str
    generation: str  # whose kernel efficiencies apply
    bf16_tflops: float
    fp8_tflops: float | None
    memory_gib: float
    memory_gb_s: float
    scale_up_gb_s: float  # NVLink, or whatever joins the GPUs of a domain
    scale_up_domain: int
    nic_gb_s: float
    verified: bool = False  # two sources agree, and one draws on the vendor's data


# After stas00/ml-engineering and ai-dynamo/aiconfigurator. The last three rest on one source or on
# community tables, and no NIC figure was found for the MI300X: 400 Gb/s is assumed.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("A100-SXM-80GB", "ampere", 312, None, 80, 2039, 300, 8, 25, verified=True),
        Gpu("A100-PCIe-80GB", "ampere", 312, None, 80, 1935, 31, 8, 25, verified=True),
        Gpu("H100-SXM", "hopper", 989, 1979, 80, 3350, 450, 8, 50, verified=True),
        Gpu("H800-SXM", "hopper", 989, 1979, 80, 3350, 200, 8, 50, verified=True),
        Gpu("H200-SXM", "hopper", 989, 1979, 141, 4800, 450, 8, 50, verified=True),
        Gpu("B200", "blackwell", 2250, 4500, 180, 8000, 900, 8, 50, verified=True),
        Gpu("GB200", "blackwell", 2500, 5000, 185, 8000, 900, 72, 50, verified=True),
        Gpu("MI300X", "blackwell", 1307, 2610, 192, 5300, 448, 8, 50),
        Gpu("H20", "ampere", 148, 296, 96, 4000, 450, 8, 50),
        Gpu("Ascend-910B", "hopper", 320, None, 64, 1600, 196, 8, 50),
    )
}
DEFAULT_GPU = "H100-SXM"
