"""The tutorial's commands print what it shows, and its keys do what it says."""

import os
import re
import shlex
from pathlib import Path

import pytest

from engines.jobs import store
from tests.support import MOETUI, moetui, needs_trainer
from tests.tui_app.driving import ESCAPE, Terminal

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
FAILING = re.compile("num-experts=5|FAULT=crash|report crash")


def commands():
    for block in re.findall(r"^```console\n(.*?)^```", PAGE, re.S | re.M):
        for command in re.split(r"^\$ ", block, flags=re.M)[1:]:
            line, *shown = command.splitlines()
            yield line, shown


def edit_and_launch():
    script = Path("train.sh").read_text()
    keys = [
        re.findall("`(.*?)`", row)
        for row in re.findall(r"^\| (`.*?) \|", PAGE.partition("## 3.")[0], re.M)
    ]
    answers = ["found", "edited", "--num-experts 8", "validation", "violation", None]
    with Terminal(MOETUI, "train.sh", size=(100, 30)) as terminal:
        terminal.sees("no errors")
        for typed, answer in zip(keys, answers, strict=True):
            if answer is None:
                terminal.type(ESCAPE)
            terminal.output = b""
            terminal.type("".join("\r" if key == "enter" else key for key in typed))
            if answer:
                terminal.sees(answer)
        assert terminal.ends() == 0
    (job,) = store.list_jobs()
    assert len(re.search(r"layer 1: \[(.*?)\]", job.log.read_text())[1].split(",")) == 8
    assert Path("train.sh").read_text() == script
    store.stop(job)


@needs_trainer
@pytest.mark.slow
def test_the_tutorial():
    for line, shown in commands():
        program, *words = shlex.split(line)
        if program == "cd":
            os.chdir(*words)
        elif words == ["train.sh"]:
            edit_and_launch()
        else:
            done = moetui(*words, status=int(bool(FAILING.search(line))), timeout=400)
            for each in shown:
                pattern = ".*".join(re.escape(part.strip()) for part in each.split("…"))
                assert re.search(pattern, done.stdout + done.stderr), (line, each, done.stdout)
    assert "Alert" not in moetui("report", "hang").stdout


def test_the_example_is_accepted_and_overwrites_nothing():
    moetui("example", "a b")
    assert "warning" not in moetui("check", "a b/train.sh").stdout
    Path("a b/train.sh").write_text("mine")
    assert "already has train.sh" in moetui("example", "a b", status=2).stderr
    assert Path("a b/train.sh").read_text() == "mine"
