"""What to try about a failure, from the table in `fixes.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any


def advice(kind: str, line: str, rank: int | None = None, host: str | None = None) -> str:
    of_kind = (fix for fix in _table()["fix"] if kind in fix.get("kinds", [kind]))
    fitting = (fix["advice"] for fix in of_kind if re.search(fix["line"], line))
    unnamed = "the host that failed" if rank is None else f"the host of rank {rank}"
    said = str(next(fitting, _table()["kinds"][kind]))
    return said.replace("{host}", "this host" if host else unnamed)


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
