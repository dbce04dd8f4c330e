"""The tables of `moetui report`, beside the iterations. Another is one more entry in `SECTIONS`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tui_app import wording

Tables = Mapping[str, Sequence[Mapping[str, Any]]]

_POINT = {"model": "Model", "tp": "TP", "batch": "Batch", "prompt": "Prompt"}
_POINT |= {"completion": "Completion"}

# By the reader's name for the table: a heading for each key that the text shows.
SECTIONS: dict[str, dict[str, str]] = {
    "throughput": {
        **_POINT,
        "requests_per_s": "Requests/s",
        "total_tokens_per_s": "Total tokens/s",
        "output_tokens_per_s": "Output tokens/s",
    },
    "failed_points": {**_POINT, "model": "Failed", "cause": "Cause"},
    "prefetch": {
        **{name: name.title() for name in ("mode", "width", "cap", "cache", "readers")},
        "step_s": "Step s",
        "stall_s": "Stall s",
        "hit_rate": "Hit rate",
        "recall": "Recall",
        "verdict": "Callbacks",
    },
    "server": {"address": "Server", "ready": "Ready", "since": "Since"},
    "scaling": {
        "ranks": "Ranks",
        "policy": "Policy",
        "wall_s": "Wall s",
        "speedup": "Measured speedup",
        "efficiency": "Efficiency",
        "limit": "Limit",
    },
    "dts": {
        "tasks": "Tasks",
        "world_size": "Ranks",
        "mode": "Mode",
        "exec_s": "Exec s",
        "sync_s": "Sync s",
        "wall_s": "Wall s",
        "speedup": "Speedup",
        "limit": "Limit",
    },
}


def main_table(tables: Tables) -> str | None:
    """The one that `--csv` prints if there are no iterations."""
    return next((name for name in SECTIONS if name in tables), None)


def as_text(tables: Tables) -> list[list[list[str]]]:
    """The cells of each table that has rows, under its headings."""
    return [
        [[*headings.values()], *([cell(row.get(key)) for key in headings] for row in tables[name])]
        for name, headings in SECTIONS.items()
        if tables.get(name)
    ]


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}" if 100 <= value < 1e9 else wording.number(value)
    return "-" if value is None else str(value)
