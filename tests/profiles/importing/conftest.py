from pathlib import Path

import pytest

from profiles.actions import importing


@pytest.fixture
def read():
    """Imports the text as `s.sh`. In it `RUN` stands for a plain launch."""

    def read(text, variables=None):
        Path("s.sh").write_text(text.replace("RUN ", "torchrun --nproc_per_node 2 train.py "))
        return importing.read(Path("s.sh"), variables or {})

    return read


@pytest.fixture
def launch(read):
    def launch(text, variables=None):
        (only,) = read(text, variables).launches
        return only

    return launch
