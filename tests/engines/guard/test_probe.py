import sys
from pathlib import Path

from tests.support import moetui, moetui_json


def test_the_environments_own_sitecustomize_still_runs_and_a_fork_works():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("WHOSE = 'theirs'")
    code = (
        "import os, sys, sitecustomize;"
        " print(sitecustomize.WHOSE, 'moetui_rank' in sys.modules, flush=True);"
        " os.fork() or os._exit(7); print(os.wait()[1] >> 8)"
    )
    sets = ["--set=guard.probe=true", f"--set=env.PYTHONPATH={Path('own').absolute()}"]
    job = moetui_json("run", *sets, "--wait", "--", sys.executable, "-W", "ignore", "-c", code)
    assert Path(job["log"]).read_text() == "theirs True\n7\n"
    assert "only a running job" in moetui("inspect", job["id"], status=2).stderr
