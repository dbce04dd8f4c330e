import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import eventually

SLURM = Path(__file__).with_name("slurm")


@contextmanager
def slurm_daemons(number, *options, **environment):
    """Each worker has ten ports of its own, for two clusters."""
    if os.geteuid():
        pytest.skip("Slurm's daemons need root")
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    port = int(os.environ.get("SLURM_RIG_PORT", 16817)) + 10 * worker + 5 * number
    env = os.environ | environment | {"SLURM_RIG_PORT": str(port)}
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)  # noqa: PTH101  # munge insists
        subprocess.run([SLURM / "up.sh", folder, *options], check=True, env=env)
        try:
            yield Path(folder)
        finally:
            subprocess.run([SLURM / "down.sh", folder], check=True)


@pytest.fixture(scope="session")
def slurm_folder():
    with slurm_daemons(0) as folder:
        yield folder


@pytest.fixture(scope="module", params=[True, False], ids=["accounting", "no accounting"])
def forgetful_slurm(request):
    """Its folder, and whether it has accounts. The controller soon forgets a job that has ended."""
    with slurm_daemons(1, *["accounting"] * request.param, SLURM_RIG_JOB_AGE="2") as folder:
        yield folder, request.param


@pytest.fixture
def cluster(slurm_folder, home, monkeypatch):
    """Real Slurm, with node01 and node02 in the partition `gpu`. It is left with no jobs."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_folder / "slurm.conf"))
    yield slurm_folder
    subprocess.run(["scancel", "--partition=gpu"], check=True)
    eventually(lambda: not subprocess.check_output(["squeue", "--noheader"]))
