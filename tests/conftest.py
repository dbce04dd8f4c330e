import pytest
from hypothesis import HealthCheck, settings

from engines.jobs import store

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has its own state and working folder, and leaves no job running."""
    monkeypatch.setenv("MOETUI_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "home"
    monkeypatch.undo()
    monkeypatch.setenv("MOETUI_HOME", str(tmp_path / "home"))
    if (tmp_path / "home/jobs").is_dir():
        for job in store.list_jobs():
            if job.is_live and job.record.host != "another-login-node":
                store.stop(job, grace_s=0)
