import os
import tomllib
from pathlib import Path

from tests.support import MOETUI, finished, moetui, save_profile
from tests.tui_app.driving import Terminal


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert moetui("--version").stdout == f"moetui {project['version']}\n"


def test_bash_completes_commands_flags_profiles_jobs_and_files(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(MOETUI).parent}:{os.environ['PATH']}")
    save_profile("$(touch pwned)", "")
    job = finished("true")
    Path("slurm-12.out").touch()
    with Terminal("bash", "--norc") as terminal:
        terminal.type('eval "$(moetui completion bash)"; echo ready-$((1+1))\n')
        terminal.sees("ready-2")
        for typed, completed in [
            ("rep", "report"),
            ("run --reh", "--rehearse"),
            ("run tin", "tiny-moe"),
            ("stop 2", job.id),
            ("watch slu", "slurm-12.out"),
        ]:
            terminal.type(f"\x15moetui {typed}\t")
            terminal.sees(completed)
    assert not Path("pwned").exists()
