"""The help for the keys of `[simulator]`."""

from profiles.core.keys import in_table
from profiles.document.values import Values

_setting, _figure = in_table("simulator", "Simulator"), in_table("simulator", "GPU and network")

GPU = _setting("gpu", "text", "GPU to predict for.")
CALIBRATION = _setting("calibration", "text", "A stored fit to your own runs.")
COMMON_SETTINGS = (
    CALIBRATION,
    _setting("imbalance", "real", "Tokens of the busiest EP rank over the mean; else predicted."),
    _setting("reserve", "real", "Share of memory left for NCCL and the allocator.", "0.08"),
    _setting(
        "storage_gb_s",
        "real",
        "Checkpoint GB/s; if unset, 1 a node, up to 40.",
    ),
    _setting("startup_s", "real", "Seconds that a job takes to start, before it loads.", "300"),
    _figure("memory_gib", "real", "Memory of one GPU, in place of the table's figure."),
    _figure("bf16_tflops", "real", "Dense BF16 peak, in place of the table's figure."),
    _figure("fp8_tflops", "real", "Dense FP8 peak, in place of the table's figure."),
    _figure("memory_gb_s", "real", "Memory bandwidth, in place of the table's figure."),
    _figure("scale_up_gb_s", "real", "NVLink or its like, for one GPU and one direction."),
    _figure("scale_up_domain", "integer", "GPUs that NVLink or its like joins."),
    _figure("nic_gb_s", "real", "Network between nodes, for one GPU: 400 Gb/s is 50."),
)
SETTINGS = (
    GPU,
    _setting("tokens", "any", "Token budget, as in 2T; if unset, what the launch trains."),
    _setting("margin", "real", "Share added to the step time, and to the peak for the fit.", "0"),
    *COMMON_SETTINGS,
)

TABLES = ("model", "train", "precision", "parallel", "gpu")  # of a simulator input


def is_an_input(values: Values) -> bool:
    """A simulator input need not name its kind."""
    return ("kind",) not in values and len({key[0] for key in values} & {*TABLES}) > 1
