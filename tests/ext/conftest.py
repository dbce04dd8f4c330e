import itertools
import random
from pathlib import Path

import pytest

STRIDE, EXPERTS = 8192, 12
_layers = itertools.count(100)


class Blob:
    def __init__(self, path, stride=STRIDE, seed=0):
        self.path, self.stride = str(path), stride
        self.content = random.Random(seed).randbytes(EXPERTS * stride)
        Path(path).write_bytes(self.content)

    def expert(self, number):
        return self.content[number * self.stride :][: self.stride]

    def is_in(self, staging, record):
        rows = memoryview(staging).tobytes()
        pairs = zip(record[1::2], record[2::2], strict=True)
        return all(rows[row * self.stride :][: self.stride] == self.expert(e) for e, row in pairs)


@pytest.fixture
def make_blob():
    return Blob


@pytest.fixture
def blob(tmp_path):
    return Blob(tmp_path / "layer00.blob")


@pytest.fixture
def layer():
    """The extension's state is the process's, so each test has layers of its own."""
    return next(_layers) * 10


@pytest.fixture(autouse=True)
def _as_at_first():
    prefetch = pytest.importorskip("moetui_prefetch")
    yield
    prefetch.staging_configure(readers=4, page_cache="keep")
    prefetch.staging_hprof_enable(False)
