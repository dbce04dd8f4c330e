"""The worked examples of docs/development.md, applied to a copy of the source."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r'^```\w+ title="(.*?)"(?: after="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE
)
MAIN = "import sys; sys.path.insert(0, sys.argv.pop(1)); from tui_app.cli import main; exit(main())"
STEPS = "".join(f"iter {n}: loss {9 / n:.3f}, time 250.0ms, mfu 31%\n" for n in range(1, 4))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for package in ("engines", "profiles", "tui_app"):
        shutil.copytree(ROOT / package, copy / package)
    for name, after, text in EXAMPLE.findall((ROOT / "docs/development.md").read_text()):
        path = copy / name
        path.parent.mkdir(exist_ok=True)
        before = path.read_text() if path.exists() else ""
        at = before.index("\n", before.rindex(after)) + 1 if after else len(before)
        path.write_text(before[:at] + text + before[at:])
    return copy


def moetui(source, *words):
    done = subprocess.run(
        [sys.executable, "-c", MAIN, source, *words], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def test_a_kind(source):
    shutil.copy(source / "profiles/kinds/nap/template.toml", "nap.toml")
    assert "succeeded" in moetui(source, "run", "nap.toml", "--wait", "--set=seconds=0")
    assert "seconds must be greater" in moetui(source, "run", "nap.toml", "--set=seconds=-1")
    Path("nap.sh").write_text(moetui(source, "export", "nap.toml"))
    moetui(source, "import", "nap.sh", "-o", "back")
    assert 'kind = "nap"\nseconds = 1' in Path("back/nap.toml").read_text()


def test_a_log_format(source):
    Path("a.log").write_text(f"ValueError: got over\n{STEPS}")
    report = json.loads(moetui(source, "report", "a.log", "--json"))
    assert report["iterations"][-1] == {"iteration": 3, "loss": 3, "step_s": 0.25}
    assert report["failure"] is None
    assert re.search(r"Loss: train +from 9 to 3", moetui(source, "report", "a.log"))


def test_a_known_fix(source):
    Path("a.log").write_text("ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c10\n")
    assert "built for another torch" in moetui(source, "report", "a.log")
