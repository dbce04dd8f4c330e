"""A plan as a standalone bash script: what is shown, stored, exported and run."""

import re

from engines.jobs.plan import JobPlan, Step
from engines.jobs.slurm import batch_script
from engines.jobs.words import quote, quote_program

# Not `set -e`: activation scripts fail harmlessly inside, and only the user's own lines count.
SETUP_STARTS = (
    "trap 'code=$?; ((${#BASH_SOURCE[@]} > 1)) ||\n"
    '  { echo "set-up failed with status $code: $BASH_COMMAND" >&2; exit $code; }\' ERR'
)
SETUP_ENDS = "trap - ERR"
TRAP = ("trap", "exit", "TERM")
END_WITH_THE_COMMAND = f"{' '.join(TRAP)}  # only once the command has ended, and with its status"
FOR_SIGNALS = "  # for signals"
FOR_A_REQUEUE = "  # a requeue continues from the checkpoint"
FALLBACK_PATH = 'PATH="$PATH":'
OWN_RANKS_NOTE = "Nodes x ranks, which the script itself must start: "
LOG_NOTE = "# When moetui launches this, the log goes to "

# `a && b` on a line of its own, unless `a` is a test or the line is part of something longer.
_CHAIN = re.compile(
    r"(?!\s*(?:[\[(!#]|(?:test|command|type|which|if|elif|while|until|for|case)\s))"
    r"(?=.*&&).*(?<![\\&|{(\s])(?<!\bthen)(?<!\bdo)(?<!;;)\s*"
)


def render(plan: JobPlan) -> str:
    """Raises UserError for an option that sbatch could not read."""
    lines = ["#!/usr/bin/env bash"]
    lines += [batch_script.directive(name, words) for name, words in (plan.request or {}).items()]
    lines += [f"# {line}" for note in plan.notes for line in note.splitlines()]
    if plan.log_dir and str(plan.log_dir).isprintable():
        lines.append(f"{LOG_NOTE}{plan.log_dir}")
    if plan.batch is None:  # or sbatch has chosen the folder
        lines.append(f"cd {quote(str(plan.cwd))} || exit")
    if plan.fallback_bin:
        lines.append(FALLBACK_PATH + quote(str(plan.fallback_bin)))
    lines += plan.prologue
    if plan.setup:
        lines += [SETUP_STARTS, *map(setup_line, plan.setup), SETUP_ENDS]
    lines += [f"export {name}={quote(value)}" for name, value in plan.env.items()]
    lines += plan.prechecks
    return "\n".join([*lines, *(plan.ending or running(plan)), ""])


def running(plan: JobPlan) -> list[str]:
    """The lines that run the steps."""
    lines = []
    if not any(re.search(r"\btrap\b.*TERM\b", line) for line in plan.setup):
        lines.append(END_WITH_THE_COMMAND)
    lines += [f"\n{function.rstrip()}" for function in plan.functions] + [""] * bool(plan.functions)
    command = " &&\n".join(map(command_text, plan.steps))
    if plan.traps:
        lines += [*(f"{line}{FOR_SIGNALS}" for line in plan.traps), f"{command} &"]
        command = f"while kill -0 $! 2> /dev/null; do wait $!; done; wait $!{FOR_SIGNALS}"
    return [*lines, command]


def setup_line(line: str) -> str:
    """Bash does not count a failure before `&&` as an error, but it counts that of an `eval`."""
    return f"eval {quote(line)}" if _CHAIN.fullmatch(line) else line


def command_text(step: Step, indent: int = 2) -> str:
    """A line for the script, and one for each long option with its values."""
    text = quote_program(step[0])
    for word in map(quote, step[1:]):
        starts_a_line = word.startswith("--") or word.rstrip("'\"").endswith(".py")
        text += f" \\\n{' ' * indent}{word}" if starts_a_line else f" {word}"
    return text
