"""The lines that the workload and the extension print for moetui to read."""

import json
import re
from collections.abc import Mapping

from engines.prefetch.settings import SWEPT

SETTINGS = (*SWEPT, "ahead", "batch", "predictor")  # that a result repeats
WORDS = {"mode", "verdict", "predictor", "page_cache", "text"}  # the rest of a result are numbers
KEYWORDS = (b"prefetch trace: ", b"prefetch step ", b"prefetch result: ")
REPEATED = "prefetch (trace|result): "  # by a resumed sweep, for a step that it keeps

TRACE = re.compile(r"prefetch trace: (/.*)")
PROGRESS = re.compile(r"prefetch step (\d{1,9}) of (\d{1,9})")
RESULT = re.compile(r"prefetch result: (\{.*\})")


def progress(done: int, total: int) -> str:
    return f"prefetch step {done} of {total}"


def result(row: Mapping[str, object]) -> str:
    short = {key: float(f"{v:.6g}") if isinstance(v, float) else v for key, v in row.items()}
    return f"prefetch result: {json.dumps(short)}"
