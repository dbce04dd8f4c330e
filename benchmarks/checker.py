"""How fast a launch is checked, in process and from cold."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from engines.megatron import checker, releases, version
from engines.megatron.config import MegatronConfig

_ROOT = Path(__file__).parents[1]
_ORACLE = [_ROOT / ".rigs/megatron/python", _ROOT / "tests/rigs/megatron/oracle.py"]
_REPEATS = 5
_FASTER = 15
_READING = """
import pathlib, sys, time
from engines.megatron import checkout
started = time.perf_counter()
assert checkout.of(checkout.Place(None, (pathlib.Path(sys.argv[1]),))).source_flags
print(time.perf_counter() - started)
"""


def check_in_process() -> Iterator[Result]:
    corpus = (_ROOT / "tests/data/megatron/corpus.jsonl").read_text("utf-8").splitlines()

    def milliseconds(
        line: str, fixes: bool, megatron: version.MegatronVersion = version.ASSUMED
    ) -> float:
        case, times = json.loads(line), []
        for _ in range(_REPEATS):
            started = time.perf_counter()
            checker.check(
                MegatronConfig(
                    case["args"], case["world_size"], ranks_per_node=8, megatron=megatron
                ),
                fixes=fixes,
            )
            times.append(1000 * (time.perf_counter() - started))
        return median(times)

    verdicts = [milliseconds(line, fixes=False) for line in corpus]
    yield Result("a check, mean", mean(verdicts), "ms", limit=1)
    yield Result("a check, slowest launch", max(verdicts), "ms", limit=1)
    earlier = version.stock(releases.named("0.14"))
    of_earlier = mean(milliseconds(line, False, earlier) for line in corpus)
    yield Result("a check as Megatron 0.14, mean", of_earlier, "ms", limit=1)
    with_fixes = mean(milliseconds(line, fixes=True) for line in corpus)
    yield Result("a check with its fixes, mean", with_fixes, "ms", limit=1)


def check_from_cold() -> Iterator[Result]:
    def seconds(*command: str | Path, stdin: str = "") -> float:
        started = time.perf_counter()
        subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
        return time.perf_counter() - started

    name = "qwen3-235b-a22b"
    (launch,) = json.loads(subprocess.check_output([MOETUI, "check", name, "--json"]))
    case = json.dumps({"id": name, "world_size": launch["world_size"], "args": launch["args"]})
    reading = [sys.executable, "-c", _READING, str(_ROOT / ".rigs/megatron/site")]
    with tempfile.NamedTemporaryFile(suffix=".sh") as script:
        subprocess.run([MOETUI, "export", name], stdout=script, check=True)
        rounds = [
            (
                seconds(*_ORACLE, stdin=case),
                float(subprocess.check_output(reading)),
                seconds(MOETUI, "check", name),
                seconds(MOETUI, "check", script.name),
            )
            for _ in range(_REPEATS + 1)
        ][1:]  # the first round writes the bytecode
    oracle, read, *ours = map(median, zip(*rounds, strict=True))
    yield Result("reading a new checkout", read, "s", 1 / 10, baseline=oracle)
    for what, time_s in zip(("profile", "script"), ours, strict=True):
        yield Result(f"moetui check from cold, {what}", time_s, "s", 1 / _FASTER, baseline=oracle)
