"""moetui among other packages, and the advice that `doctor` gives on installing."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import moetui
from tui_app.cli import doctor

ROOT = Path(__file__).parents[3]


def installed():
    site = Path("site").absolute()
    for name in ("engines", "profiles", "tui_app"):
        shutil.copytree(ROOT / name, site / name)
    return site


def run_from(site, *words):
    program = f"import sys; sys.path.insert(0, {str(site)!r}); from tui_app.cli import main"
    command = [sys.executable, "-c", f"{program}; sys.exit(main())", *words]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("file", ["profiles/__init__.py", "engines/home.py"])
def test_a_package_that_overwrote_ours_is_named(file):
    site = installed()
    (site / file).write_text("from profiles.store import Theirs\n")
    (info := site / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "RECORD").write_text(f"{file},,\n")
    done = run_from(site, "jobs")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert f"the package theirs also installs {Path(file).parent}/ in {site}: install" in line


def test_a_fault_of_our_own_is_not_blamed_on_a_clash():
    site = installed()
    (site / "engines/home.py").write_text("1 / 0\n")
    assert run_from(site, "jobs").stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.slow
@pytest.mark.parametrize("has_init", [False, True])
def test_the_manuals_way_to_the_scheduler_beside_another_engines_folder(has_init):
    torch = pytest.importorskip("torch")
    Path("engines").mkdir()
    Path("engines/mine.py").write_text("VALUE = 7\n")
    if has_init:
        Path("engines/__init__.py").touch()
    recipe = re.search(r"import engines .*?(?=```)", (ROOT / "docs/dts.md").read_text(), re.S)[0]
    program = f"""
import sys
sys.path.append({str(Path(torch.__file__).parents[1])!r})
{recipe.replace("/path/to/moetui", str(ROOT))}
from engines.mine import VALUE
scheduler = DistributedTaskScheduler(None)
scheduler.submit(int, (VALUE,))
print(scheduler.run()[0].result)
"""
    # -E and -S leave out moetui's own installation.
    assert subprocess.check_output([sys.executable, "-ES", "-c", program]).endswith(b"\n7\n")


@pytest.mark.parametrize("installer", ["pip", "pipx", "uv"])
def test_doctor_advises_installing_into_moetuis_own_environment(installer, monkeypatch):
    monkeypatch.setattr(doctor.requirements, "lacking_here", doctor.requirements.remedy)
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: installer == "pip" if name == "pip" else real(name, *rest),
    )
    if installer == "pipx":
        Path("moetui").mkdir()
        Path("moetui/pipx_metadata.json").touch()
        monkeypatch.setattr(sys, "prefix", str(Path("moetui").absolute()))
    command = {
        "pip": f"{sys.executable} -m pip install",
        "pipx": "pipx runpip moetui install",
        "uv": f"uv pip install --python {sys.executable}",
    }[installer]
    assert f"run {command} ./ext" in moetui("doctor").stdout
