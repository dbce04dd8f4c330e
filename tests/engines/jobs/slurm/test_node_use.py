import os
import shutil
from pathlib import Path

import pytest

from engines.jobs.slurm import node_use
from engines.jobs.slurm.node_use import Device
from tests.support import eventually, start

MIB = 1 << 20
NPU_SMI = """\
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
| 0     910B3               | OK            | 93.6        40                0    / 0             |
| 0                         | 0000:C1:00.0  | 87          0    / 0          3161 / 65536         |
"""


@pytest.mark.parametrize(
    ("tool", "says", "devices"),
    [
        ("nvidia-smi", "0, 97, 70000, 81559\n", [Device(97, 70000 * MIB, 81559 * MIB)]),
        ("nvidia-smi", "0, [N/A], [N/A], [N/A]\n", [Device(None, None, None)]),
        ("nvidia-smi", "NVIDIA-SMI has failed because it couldn't communicate\n", []),
        ("npu-smi", NPU_SMI, [Device(87, 3161 * MIB, 65536 * MIB)]),
    ],
)
def test_the_sampler_records_what_the_nodes_tools_say(tool, says, devices, monkeypatch):
    for name in ("nvidia-smi", "npu-smi"):
        Path(name).write_text(f"#!/bin/sh\ncat <<'END'\n{says * (name == tool)}END\n")
        Path(name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURMD_NODENAME", "n7")
    start("bash", shutil.copy(Path(node_use.__file__).with_name("sample.sh"), "."))
    (node,) = eventually(lambda: node_use.read(Path()))
    assert (node.name, list(node.devices)) == ("n7", devices)
    assert 0 < node.used_bytes < node.total_bytes
    assert node_use.read(Path(), since=node.sampled + 1) == []
