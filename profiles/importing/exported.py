"""Recognises a script that moetui exported, and takes out what was never shell to the profile."""

import re
import shlex
from contextlib import suppress
from typing import NamedTuple

from engines.jobs import script
from engines.jobs.slurm import batch_script

_SETUP = re.compile(
    rf"^{re.escape(script.SETUP_STARTS)}\n(.*?)\n{re.escape(script.SETUP_ENDS)}$",
    re.MULTILINE | re.DOTALL,
)
_FALLBACK = re.compile(rf"(?<= \|\| exit\n){re.escape(script.FALLBACK_PATH)}.*")
_FOR_SIGNALS = re.compile(rf"(?: &\n|^).*{script.FOR_SIGNALS}$", re.MULTILINE)
_FOR_A_REQUEUE = re.compile(
    rf"^if \(\(\$\{{SLURM_RESTART_COUNT:-0}}\)\) && grep .*?^fi{script.FOR_A_REQUEUE}$",
    re.MULTILINE | re.DOTALL,
)
_LOG_NOTE = re.compile(rf"^{re.escape(script.LOG_NOTE)}(.*)", re.MULTILINE)
_RANKS_NOTE = re.compile(rf"\n# {re.escape(script.OWN_RANKS_NOTE)}(\d{{1,6}}) x (\d{{1,6}})\n")


class Exported(NamedTuple):
    text: str  # with blank lines for what was taken out
    setup: list[str]
    log_dir: str | None
    own_ranks: tuple[int, int] | None  # nodes, and ranks on each, with no launcher to say so


def recognise(text: str) -> Exported | None:
    start = text.find(f"\n{script.SETUP_STARTS}\n")
    block = _SETUP.match(text, start + 1) if start >= 0 else None
    if not block and f"\n{script.END_WITH_THE_COMMAND}\n" not in text:
        return None
    if block:
        text = text[: block.start()] + "\n" * block[0].count("\n") + text[block.end() :]
    for line in (*batch_script.MEETING_POINT.values(), *batch_script.FOR_SRUN):
        text = text.replace(f"\n{line}\n", "\n\n", 1)
    text = _FOR_A_REQUEUE.sub(lambda block: "\n" * block[0].count("\n"), text)
    text = _FOR_SIGNALS.sub("", text)
    notes = text.partition("\ncd ")[0] + "\n"
    note, ranks = _LOG_NOTE.search(notes), _RANKS_NOTE.search(notes)
    own_ranks = (int(ranks[1]), int(ranks[2])) if ranks else None
    setup = _entries(block[1].split("\n")) if block else []
    return Exported(_FALLBACK.sub("", text, count=1), setup, note[1] if note else None, own_ranks)


def _entries(lines: list[str]) -> list[str]:
    """One for each line, unless a line would be exported differently on its own."""
    if any(len(line) > 4096 or script.setup_line(_unwrapped(line)) != line for line in lines):
        return ["\n".join(lines)]
    return list(map(_unwrapped, lines))


def _unwrapped(line: str) -> str:
    with suppress(ValueError):
        if line.startswith("eval ") and script.setup_line(inner := shlex.split(line)[-1]) == line:
            return inner
    return line
