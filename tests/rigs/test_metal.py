"""The extension as a Mac would build it. It is compiled against MLX's Mac wheel, but never run."""

import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

EXT = Path(__file__).parents[2] / "ext"
ZIG = "ziglang==0.17.1"  # a clang that brings the headers of macOS and libc++

pytestmark = pytest.mark.rig


def test_the_extension_compiles_for_apple_silicon(monkeypatch):
    requires = tomllib.loads((EXT / "pyproject.toml").read_text())["build-system"]["requires"]
    nanobind, mlx = (next(r for r in requires if r.startswith(n)) for n in ("nanobind", "mlx=="))
    metal = mlx.partition(";")[0].replace("mlx", "mlx-metal")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target=tools", ZIG, nanobind], check=True)
    for_a_mac = ["--platform=macosx_14_0_arm64", "--only-binary=:all:"]
    subprocess.run([*install, "--target=mac", *for_a_mac, metal], check=True)

    # As one unit, so that the headers are compiled once.
    sources = sorted([*EXT.glob("core/*.cpp"), *EXT.glob("bindings/*.cpp")])
    Path("all.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
    headers = ["mac/mlx/include", "tools/nanobind/include", sysconfig.get_path("include")]
    flags = ["-target", "aarch64-macos.14.0", "-std=c++20", "-O0", "-D_METAL_", f"-I{EXT}/core"]
    flags += ["-Wall", "-Wextra", "-Werror", *(f"-isystem{folder}" for folder in headers)]
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(Path("cache").absolute()))
    zig = Path("tools/ziglang/zig").absolute()
    zig.chmod(0o755)
    subprocess.run([zig, "c++", *flags, "-c", "all.cpp", "-o", "all.o"], check=True)
    built = Path("all.o").read_bytes()
    assert built.startswith(bytes.fromhex("cffaedfe0c000001"))  # Mach-O, for arm64
    assert b"_mincore" in built  # which only the code for macOS calls
