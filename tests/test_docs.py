"""What the README and the manual show is run, and what they link to is there."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from engines.jobs import store
from profiles.actions import checks
from profiles.core import profile
from tests.profiles.kinds.vllm import support as vllm
from tests.support import DATA, MOETUI, eventually
from tests.training import STARVING_SCRIPT
from tests.tui_app.driving import Terminal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {"dts": "safetensors", "prefetch": "moetui_prefetch"}
FULL_SCREEN = b"\x1b[?1049h"


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def pages_with(language):
    chosen = [page for page in PAGES if "moetui " in "".join(blocks(page, language))]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


@pytest.fixture
def what_a_reader_has(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(MOETUI).parent}:{os.environ['PATH']}")
    Path("train.sh").write_text(STARVING_SCRIPT)
    for name in ("slurm-1234.out", "job_413456.log"):
        shutil.copy(DATA / "logs/cluster/job_413456.log", name)
    shutil.copy(DATA / "logs/cluster/job_410233.log", "slurm-410233.out")
    shutil.copy(next(DATA.glob("format-1-kinds/jobs/*/trace-*")), "saved.jsonl")
    vllm.install_stand_in()
    Path("models.cfg").write_text(f"small;{vllm.model_folder('small')};1;1,8;128;32;auto;4096;0.9")


@pytest.mark.parametrize("page", ["docs/profiles.md", "docs/slurm.md", "docs/vllm.md"])
def test_example_profiles_have_no_findings(page):
    (text,) = blocks(ROOT / page, "toml")
    Path("example.toml").write_text(text)
    assert checks.check(profile.load("example.toml")) == []


@pages_with("sh")
@pytest.mark.usefixtures("what_a_reader_has")
@pytest.mark.slow
def test_commands_run(page):
    """`make` is how this test is run. JOB stands for the latest, and a dashboard is quit."""
    if not importlib.util.find_spec(NEEDS.get(page.stem, "engines")):
        pytest.skip(f"needs {NEEDS[page.stem]}")
    lines = [line for line in "".join(blocks(page, "sh")).splitlines() if "moetui " in line]
    assert lines
    for line in lines:
        job = next((job.id for job in store.list_jobs()), "")
        with Terminal("bash", "-c", line.replace("JOB", job)) as terminal:
            eventually(lambda: FULL_SCREEN in terminal.read() or terminal.has_ended, timeout=300)
            if not terminal.has_ended:
                terminal.sees("quit")
                terminal.type("q")
            assert terminal.ends() == 0, f"{line}\n{terminal.output.decode()}"


@pytest.mark.parametrize("page", ["checker", "diagnosis"])
@pytest.mark.usefixtures("what_a_reader_has")
def test_commands_print_what_is_shown(page):
    (shown,) = blocks(ROOT / f"docs/{page}.md", "text")
    command, _, output = shown.removeprefix("$ ").partition("\n")
    printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    assert re.fullmatch(".*".join(map(re.escape, output.split("..."))), printed, re.DOTALL), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
