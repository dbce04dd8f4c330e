import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from engines.jobs import store
from engines.jobs.slurm.queue_cache import QueueCache
from tests.scripted_slurm import ScriptedSlurm
from tests.stand_ins import StandIns

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def keep_off_any_real_cluster(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "no-slurm.conf"))
    folders = [
        folder
        for folder in os.get_exec_path()
        if folder in ("/bin", "/usr/bin") or not shutil.which("sbatch", path=folder)
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has its own state and working folder, and leaves no job running."""
    monkeypatch.setenv("MOETUI_HOME", str(tmp_path / "home"))
    keep_off_any_real_cluster(monkeypatch, tmp_path)
    for name in ("job_feed._BUSY_POLL_S", "job_feed._IDLE_POLL_S", "panes.jobs.view._POLL_S"):
        monkeypatch.setattr(f"tui_app.{name}", 0.2)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "home"
    monkeypatch.undo()
    monkeypatch.setenv("MOETUI_HOME", str(tmp_path / "home"))
    if (tmp_path / "home/jobs").is_dir():
        monkeypatch.setattr("engines.jobs.slurm.queue_cache.current", lambda *_: QueueCache())
        for job in store.list_jobs():
            if job.runs_here:
                store.stop(job, grace_s=0)


@pytest.fixture
def slurm(home, monkeypatch):
    return ScriptedSlurm(monkeypatch)


@pytest.fixture
def stand_ins(home, tmp_path, monkeypatch):
    made = StandIns(tmp_path / "stand-ins", home)
    monkeypatch.setenv("PATH", f"{made.bin}:{os.environ['PATH']}")
    monkeypatch.setenv("PWD", os.getcwd())  # noqa: PTH109
    return made
