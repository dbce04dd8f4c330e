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
from tests import published
from tests.profiles.kinds.vllm import support as vllm
from tests.support import DATA, MOETUI, eventually, iteration_line
from tests.training import STARVING_SCRIPT, dataset
from tests.tui_app.driving import Terminal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {"dts": "safetensors", "quantizing": "transformers", "prefetch": "moetui_prefetch"}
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


def in_the_hubs_cache(name):
    model = Path("hub", f"models--{name.replace('/', '--')}")
    (model / "refs").mkdir(parents=True)
    (model / "refs/main").write_text(commit := "a" * 40)
    (folder := model / "snapshots" / commit).mkdir(parents=True)
    return folder


@pytest.fixture
def a_readers_models(page, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    small = vllm.published("Qwen3-30B-A3B") / "config.json"
    large = vllm.published("Qwen3-235B-A22B-Instruct-2507") / "config.json"
    shutil.copy(small, ".")
    shutil.copy(small, in_the_hubs_cache("Qwen/Qwen3-30B-A3B"))
    shutil.copy(large, in_the_hubs_cache("Qwen/Qwen3-235B-A22B"))
    if published.GRANITE in "".join(blocks(page, "sh")):
        pytest.importorskip("transformers")
        published.tiny("granitemoe", in_the_hubs_cache(published.GRANITE))
    Path("serve.sh").write_text(f"vllm serve {small.parent} -tp 2\n")
    port = f"serve.port = {vllm.free_port()}"
    vllm.write_profile("Qwen3-30B-A3B", batches=(1, 4, 16), more=port, name="serve")
    vllm.published("Qwen3-30B-A3B")


@pytest.fixture
def a_readers_repository():
    """Its trainer prints two steps, and fails with a top-k of 4."""
    validation = " validation loss at iteration 2 | lm loss value: 2.5 |"
    log = f"{iteration_line(1)}{iteration_line(2)}{validation}"
    Path("torchrun").write_text(f"#!/bin/bash\necho '{log}'\n[[ $* != *'router-topk 4'* ]]\n")
    Path("torchrun").chmod(0o755)
    Path("pretrain_gpt.py").touch()
    Path("train.sbatch").write_text(STARVING_SCRIPT.replace("torchrun", "./torchrun"))
    for name in ("web", "code"):
        dataset(name, [5000] * 4)
    git = "git init -q && git add *.py && git -c user.name=a -c user.email=a@b commit -qm Start"
    subprocess.run(["bash", "-c", git], check=True)


@pytest.mark.parametrize("page", ["docs/profiles.md", "docs/slurm.md", "docs/vllm.md"])
def test_example_profiles_have_no_findings(page):
    (text,) = blocks(ROOT / page, "toml")
    Path("example.toml").write_text(text)
    assert checks.check(profile.load("example.toml")) == []


@pages_with("sh")
@pytest.mark.usefixtures("what_a_reader_has", "a_readers_models", "a_readers_repository")
@pytest.mark.slow
def test_commands_run(page):
    """`make` is how this test is run. JOB stands for the latest, and a dashboard is quit."""
    if not importlib.util.find_spec(NEEDS.get(page.stem, "engines")):
        pytest.skip(f"needs {NEEDS[page.stem]}")
    text = "".join(blocks(page, "sh")).replace("\\\n", "").replace(" /data/", " ./")
    # A chain of jobs needs a cluster, and the rig has its test.
    lines = [line for line in text.splitlines() if "moetui " in line and "--chain" not in line]
    assert lines
    for line in lines:
        job = next((job.id for job in store.list_jobs()), "")
        with Terminal("bash", "-c", line.replace("JOB", job)) as terminal:
            eventually(lambda: FULL_SCREEN in terminal.read() or terminal.has_ended, timeout=300)
            if not terminal.has_ended:
                terminal.sees("quit")
                terminal.type("q")
            assert terminal.ends() == 0, f"{line}\n{terminal.output.decode()}"
        if "--grid" in line:
            eventually(lambda: not any(job.runs_here for job in store.list_jobs()))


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
