"""The extension's core, which knows nothing of MLX, under the sanitizers."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

EXT = Path(__file__).parents[2] / "ext"
COMPILER = os.environ.get("CXX", "c++")

pytestmark = [
    pytest.mark.rig,
    pytest.mark.skipif(not shutil.which(COMPILER), reason="needs a C++ compiler"),
]


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_core_is_clean(sanitizers):
    # As one unit, so that the standard headers are compiled once.
    sources = [*sorted(EXT.glob("core/*.cpp")), EXT / "tests/core_test.cpp"]
    Path("all.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
    flags = ["-std=c++20", "-g1", "-pthread", "-Wall", "-Wextra", "-Werror", f"-I{EXT}/core"]
    flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    subprocess.run([COMPILER, *flags, "all.cpp", "-o", "core_test"], check=True)
    # Older sanitizers cannot cope with as random an address space as newer kernels make.
    fixed_addresses = ["setarch", "-R"] if platform.system() == "Linux" else []
    done = subprocess.run(
        [*fixed_addresses, "./core_test", "."], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "all held\n", "")
