"""A job of many steps, which goes on past a failed one and resumes after a stop.

The runner is `sweep.sh`, which becomes part of the job's script, so the node needs only bash.
`sweep_marks.py` reads its output. A kind's own shell functions may use `$sweep_folder`, and
`$sweep_step` as the stem of scratch files. If one is named `step_ended`, it is called after each
step with the cause of its failure, or an empty word, and then its command. If one is named
`may_resume`, it can refuse the earlier sweep in `$sweep_folder`, by printing why and failing.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from engines.errors import UserError
from engines.jobs.plan import JobPlan, Step
from engines.jobs.script import command_text
from engines.jobs.words import Expand, Word, quote, quote_program, variables_in

Resume = Literal["stopped", "always", "never"]
MAX_STEPS = 2000


@dataclass(frozen=True)
class SweepStep:
    label: str  # one line, from which the kind's reader knows the step
    log: str  # gets a copy of its output; relative to the sweep's folder
    command: Step


@dataclass(frozen=True)
class Sweep:
    folder: Word  # if it holds anything else, the sweep goes to `run-2` in it, and so on
    steps: Sequence[SweepStep]
    repeated: str  # for grep -E: the lines of a finished step that a resumed sweep prints again
    resume: Resume = "stopped"
    commands: Sequence[tuple[str, Step]] = ()  # functions by name, which add their arguments
    library: str = ""  # the kind's own shell functions
    first: Sequence[Step] = ()  # if one fails, no step is run


@cache
def runner() -> str:
    return marked("sweep", Path(__file__).with_suffix(".sh").read_text("utf-8"))


def marked(name: str, functions: str) -> str:
    """So that `find_marked` knows them in an export, however later releases change them."""
    start, end = _marks(name)
    return f"{start}{functions.rstrip()}{end}"


def find_marked(script: str, name: str, first_line: str, last_function: str) -> slice | None:
    """Exports from before the marks are known by their first line and their last function."""
    for parts in (_marks(name), (first_line, f"\n{last_function}() {{\n", "\n}")):
        start = end = script.find(f"\n{parts[0]}") + 1
        for part in parts if start else ():
            if (found := script.find(part, end)) < 0:
                return None
            end = found + len(part)
        if start:
            return slice(start, end)
    return None


def find_runner(script: str) -> slice | None:
    return find_marked(script, "sweep", "# sweep FOLDER RESUME IDENTITY", "sweep_cause")


def _marks(name: str) -> tuple[str, str]:
    return f"# Start of moetui's {name} functions\n", f"\n# End of moetui's {name} functions"


def is_in(script: str) -> bool:
    return "\nsweep_claim() {" in script


def planned(base: JobPlan, sweep: Sweep) -> JobPlan:
    """`base` with the sweep in place of its steps."""
    if len(sweep.steps) > MAX_STEPS:
        raise UserError(f"the sweep has {len(sweep.steps):,} steps, and the limit is {MAX_STEPS:,}")
    # What the user chose comes first, since people read this before they launch it.
    own = [
        _function(name, [f'{command_text(command, indent=4)} "$@"'])
        for name, command in sweep.commands
    ]
    own.append(_function("steps", [*map(_line, sweep.steps)] or [":"]))
    count, identity = str(len(sweep.steps)), _identity(base, sweep, own)
    start = ("sweep", sweep.folder, sweep.resume, identity, count, sweep.repeated)
    functions = tuple(filter(None, (*own, sweep.library, runner())))
    return replace(base, functions=functions, steps=(*sweep.first, start))


def _function(name: str, lines: list[str]) -> str:
    return "\n  ".join([f"{name}() {{", *lines]) + "\n}"


def _line(step: SweepStep) -> str:
    program, *words = step.command
    head = ["step", quote(step.label), quote(step.log), quote_program(program)]
    return " ".join([*head, *map(quote, words)])


def _identity(base: JobPlan, sweep: Sweep, own: list[str]) -> Word:
    """Equal for two sweeps that measure the same, wherever and however long they may run."""
    digest = hashlib.sha256(
        ascii([own, str(base.cwd), base.setup, sorted(base.env.items())]).encode()
    )
    commands = [*(step.command for step in sweep.steps), *(words for _, words in sweep.commands)]
    names = sorted({name for words in commands for word in words for name in variables_in(word)})
    text = " ".join([digest.hexdigest()[:16], *(f"${{{name}}}" for name in names)])
    return Expand(text) if names else text
