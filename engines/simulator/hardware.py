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
    fp4_tflops: float | None = None
    is_rack: bool = False  # NVL72: four to a node, on Grace CPUs, and cooled for more power
    has_deepep: bool = True  # it is written for NVIDIA's GPUs from Hopper on

    @property
    def per_node(self) -> int:
        return 4 if self.is_rack else min(self.scale_up_domain, 8)

    @property
    def host_gb_s(self) -> float:
        """To the CPU's memory: NVLink-C2C, or PCIe 4 or 5."""
        return 225 if self.is_rack else 32 if self.generation == "ampere" else 64


# After stas00/ml-engineering and ai-dynamo/aiconfigurator; memory as nvidia-smi shows it. The last
# three rest on one source or on community tables, and the MI300X's 400 Gb/s NIC is assumed.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("A100-SXM-80GB", "ampere", 312, None, 80, 2039, 300, 8, 25, True, has_deepep=False),
        Gpu("A100-PCIe-80GB", "ampere", 312, None, 80, 1935, 31, 8, 25, True, has_deepep=False),
        Gpu("H100-SXM", "hopper", 989, 1979, 79.6, 3350, 450, 8, 50, True),
        Gpu("H800-SXM", "hopper", 989, 1979, 79.6, 3350, 200, 8, 50, True),
        Gpu("H200-SXM", "hopper", 989, 1979, 140.4, 4800, 450, 8, 50, True),
        Gpu("B200", "blackwell", 2250, 4500, 179.1, 8000, 900, 8, 50, True, 9000),
        Gpu("GB200", "blackwell", 2500, 5000, 185, 8000, 900, 72, 50, True, 10000, True),
        Gpu("B300", "blackwell-ultra", 2250, 4500, 268.6, 8000, 900, 8, 100, True, 14000),
        Gpu("GB300", "blackwell-ultra", 2500, 5000, 277.5, 8000, 900, 72, 100, True, 15000, True),
        Gpu("MI300X", "blackwell", 1307, 2610, 192, 5300, 448, 8, 50, has_deepep=False),
        Gpu("H20", "ampere", 148, 296, 96, 4000, 450, 8, 50),
        Gpu("Ascend-910B", "hopper", 320, None, 64, 1600, 196, 8, 50, has_deepep=False),
    )
}
DEFAULT_GPU = "H100-SXM"
