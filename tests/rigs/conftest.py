import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import eventually

SLURM = Path(__file__).with_name("slurm")


@pytest.fixture(scope="session")
def slurm_folder():
    if os.geteuid():
        pytest.skip("Slurm's daemons need root")
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)  # noqa: PTH101  # munge insists
        subprocess.run([SLURM / "up.sh", folder], check=True)
        yield Path(folder)
        subprocess.run([SLURM / "down.sh", folder], check=True)


@pytest.fixture
def cluster(slurm_folder, home, monkeypatch):
    """Real Slurm, with node01 and node02 in the partition `gpu`. It is left with no jobs."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_folder / "slurm.conf"))
    yield slurm_folder
    subprocess.run(["scancel", "--partition=gpu"], check=True)
    eventually(lambda: not subprocess.check_output(["squeue", "--noheader"]))
