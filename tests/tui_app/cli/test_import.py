import os
import pty
import subprocess
from pathlib import Path

import pytest

from profiles.core import profile
from tests.support import MOETUI, moetui, moetui_json

SCRIPT = """\
export HF_TOKEN=not-for-the-screen
huggingface-cli login --token not-for-the-screen
GPUS=$(nvidia-smi -L | wc -l)
torchrun --nproc_per_node $GPUS train.py --seed $1
"""
ANSWERS = ["--var", "GPUS=4", "--var", "1=7"]


@pytest.fixture(autouse=True)
def script():
    Path("go.sh").write_text(SCRIPT)


def imported():
    values = profile.load("out/go.toml").values
    return values["launch", "procs_per_node"], values["megatron", "seed"], values["env", "HF_TOKEN"]


def test_it_says_what_was_written_and_left_out():
    assert moetui("import", "go.sh", "-o", "out", *ANSWERS).stdout.splitlines()[:3] == [
        f"wrote {Path('out/go.toml').absolute()}",
        "left out:",
        "  go.sh:2: huggingface-cli login --token ••••••",
    ]
    assert imported() == ("4", "7", "not-for-the-screen")


def test_without_a_terminal_it_names_what_it_needs():
    said = moetui("import", "go.sh", "-o", "out", status=2).stderr
    assert "go.sh:3: GPUS comes from $(nvidia-smi -L | wc -l); give it with --var GPUS=" in said
    assert "go.sh:4: 1 comes from argument 1 of the script" in said
    unresolved = moetui_json("import", "go.sh", "-o", "out", status=2)["unresolved"]
    assert [each["name"] for each in unresolved] == ["1", "GPUS"]
    assert not Path("out").exists()


def test_on_a_terminal_it_asks():
    ours, theirs = pty.openpty()
    os.write(ours, b"7\n4\n")
    command = [MOETUI, "import", "go.sh", "-o", "out"]
    subprocess.run(command, stdin=theirs, stderr=theirs, timeout=60, check=True)
    assert b"GPUS = " in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert imported() == ("4", "7", "not-for-the-screen")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gone.sh", "-o", "out"], "cannot open gone.sh"),
        ([".", "-o", "out"], "not a regular file"),
        (["go.sh", "-o", "out", "--var", "GPUS"], "expected NAME=VALUE"),
        (["go.sh", "-o", "out", "--var", "a b=1"], "expected a variable's name"),
        (["go.sh", "-o", "go.sh", *ANSWERS], "cannot create"),
    ],
)
def test_unusable_input_writes_nothing(words, message):
    assert message in moetui("import", *words, status=2).stderr
    assert [path.name for path in Path.cwd().iterdir()] == ["go.sh"]
