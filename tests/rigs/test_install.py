"""Installs moetui as a user who is not root would, far from the checkout.

`INSTALL_PYTHON=3.12` tries the extras on that Python too.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.tui_app.driving import ESCAPE, Terminal

pytestmark = pytest.mark.rig
ROOT = Path(__file__).parents[2]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class Newcomer:
    """Has a home, and works in a folder whose packages have the same names as ours."""

    def __init__(self, home):
        self.home, self.moetui = home, home / "venv/bin/moetui"
        names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        for name in filter(None, names.split("\0")):
            (home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, home / "source" / name)
        for package in ("engines", "profiles"):
            (home / "work" / package).mkdir(parents=True)
            (home / "work" / package / "__init__.py").write_text("raise SystemExit('shadowed')")
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "65534:65534", home], check=True)

    def command(self, *words):
        unset = [f"-u{name}" for name in os.environ if name.startswith(("XDG_", "MOETUI", "VIRT"))]
        env = ["env", "-C", self.home / "work", *unset, f"HOME={self.home}", "PATH=/usr/bin:/bin"]
        return [*NOBODY * (os.geteuid() == 0), *env, *words]

    def run(self, *words, status=0):
        done = subprocess.run(self.command(*words), capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def make_environment(self, version):
        self.run(self._python(version), "-m", "venv", self.home / "venv")

    def pip(self, *words, compiler=True):
        broken = [] if compiler else ["CC=false", "CXX=false"]
        self.run(*broken, self.home / "venv/bin/pip", "--quiet", "--no-cache-dir", *words)

    def _python(self, version):
        for python in (f"python{version}", Path(sys.base_prefix, "bin", f"python{version}")):
            probe = self.command(python, "-c", "import ensurepip")
            if subprocess.run(probe, capture_output=True).returncode == 0:
                return python
        if not (micromamba := shutil.which("micromamba")):
            pytest.skip(f"needs Python {version}, or micromamba to fetch it")
        options = ["--quiet", "--yes", "--channel=conda-forge", f"--prefix={self.home}/python"]
        self.run(micromamba, "create", *options, f"python={version}")
        return self.home / "python/bin/python"


@pytest.fixture
def newcomer():
    with tempfile.TemporaryDirectory(prefix="newcomer-", dir="/tmp") as home:
        yield Newcomer(Path(home))


def where_a_guarded_rank_hangs(newcomer):
    rank = ["env", "RANK=0", "WORLD_SIZE=1", newcomer.home / "venv/bin/python"]
    guard = ["--set=guard.on_stall=stop", "--set=guard.stall_s=3"]
    steps = "import time\nfor n in range(9): print(f'step={n} loss=2.5'); time.sleep(0.2)"
    words = ["run", *guard, "--wait", "--json", "--", *rank, "-c", f"{steps}\ntime.sleep(300)"]
    job = json.loads(newcomer.run(newcomer.moetui, *words, status=1))
    (evidence,) = Path(job["folder"]).glob("guard/stall-*.json")
    return json.loads(evidence.read_text())["ranks"][0]["where"]


def test_the_wheel_needs_no_compiler_and_opens_with_its_examples(newcomer):
    newcomer.make_environment("3.12")
    newcomer.pip("wheel", "--no-deps", "--wheel-dir=..", "../source")
    (wheel,) = newcomer.home.glob("moetui-*-py3-none-any.whl")
    newcomer.pip("install", "--only-binary=:all:", wheel, compiler=False)
    installed = next(newcomer.home.glob("venv/lib/*/site-packages"))
    for package in ("engines", "profiles", "tui_app"):
        for path in (newcomer.home / "source" / package).rglob("*"):
            assert (installed / path.relative_to(newcomer.home / "source")).exists()
    shutil.rmtree(newcomer.home / "source")

    assert newcomer.run(newcomer.moetui, "--version") == f"moetui {wheel.name.split('-')[1]}\n"
    assert "accepted" in newcomer.run("PYTHONPATH=.", newcomer.moetui, "check", "deepseek-v3")
    assert "succeeded" in newcomer.run(newcomer.moetui, "run", "--wait", "--", "true")
    assert "in <module>" in where_a_guarded_rank_hangs(newcomer)
    with Terminal(*newcomer.command(newcomer.moetui)) as terminal:
        for example in ("tiny-moe", "deepseek-v3"):
            terminal.sees(example)
        terminal.type("r")
        terminal.sees("megatron-core")
        terminal.type(f"{ESCAPE}23456q")
        assert terminal.ends() == 0


def test_the_extras_from_a_git_url_run_the_three_examples(newcomer):
    newcomer.make_environment(os.environ.get("INSTALL_PYTHON", "3.11"))
    git = ["git", "-C", "../source", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--message=all"]):
        newcomer.run(*git, *words)
    url, pinned = f"git+file://localhost{newcomer.home}/source", "-c../source/constraints.txt"
    newcomer.pip("install", pinned, f"moetui[train,dts] @ {url}", compiler=False)
    newcomer.pip("install", pinned, f"moetui-prefetch @ {url}#subdirectory=ext")

    newcomer.run(newcomer.moetui, "example", ".")
    guarded = ["--set=guard.on_stall=restart", "--set=guard.stall_s=10", "--name=hang", "--wait"]
    newcomer.run(newcomer.moetui, "run", "train.sh", "--var=FAULT=hang", *guarded)
    assert "in read_shard" in newcomer.run(newcomer.moetui, "goodput", "hang")
    for example, table in {"dts-quantize": "dts", "prefetch-demo": "prefetch"}.items():
        job = json.loads(newcomer.run(newcomer.moetui, "run", example, "--wait", "--json"))
        assert json.loads(newcomer.run(newcomer.moetui, "report", job["id"], "--json"))[table]
