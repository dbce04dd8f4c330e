"""What to try about a failure, from the table in `fixes.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any


def advice(kind: str, line: str) -> str:
    fitting = (fix["advice"] for fix in _table()["fix"] if re.search(fix["line"], line))
    return str(next(fitting, _table()["kinds"][kind]))


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
