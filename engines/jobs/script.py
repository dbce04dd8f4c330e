"""A plan as a standalone bash script: what is shown, stored, exported and run."""

import re

from engines.jobs.plan import JobPlan, Step
from engines.jobs.words import quote, quote_program

# Not `set -e`: activation scripts fail harmlessly inside, and only the user's own lines count.
_STOP_IF_SETUP_FAILS = (
    "trap 'code=$?; ((${#BASH_SOURCE[@]} > 1)) ||\n"
    '  { echo "set-up failed with status $code: $BASH_COMMAND" >&2; exit $code; }\' ERR'
)

# `a && b` on a line of its own, unless `a` is a test or the line is part of something longer.
_CHAIN = re.compile(
    r"(?!\s*(?:[\[(!#]|(?:test|command|type|which|if|elif|while|until|for|case)\s))"
    r"(?=.*&&).*(?<![\\&|{(\s])(?<!\bthen)(?<!\bdo)(?<!;;)\s*"
)


def render(plan: JobPlan) -> str:
    lines = ["#!/usr/bin/env bash"]
    lines += [f"# {line}" for note in plan.notes for line in note.splitlines()]
    lines.append(f"cd {quote(str(plan.cwd))} || exit")
    if plan.fallback_bin:
        lines.append(f'PATH="$PATH":{quote(str(plan.fallback_bin))}')
    if plan.setup:
        lines += [_STOP_IF_SETUP_FAILS, *map(_setup_line, plan.setup), "trap - ERR"]
    lines += [f"export {name}={quote(value)}" for name, value in plan.env.items()]
    if not any(re.search(r"\btrap\b.*TERM\b", line) for line in plan.setup):
        lines.append("trap exit TERM  # only once the command has ended, and with its status")
    lines.append(" &&\n".join(map(_command, plan.steps)))
    return "\n".join(lines) + "\n"


def _setup_line(line: str) -> str:
    """Bash does not count a failure before `&&` as an error, but it counts that of an `eval`."""
    return f"eval {quote(line)}" if _CHAIN.fullmatch(line) else line


def _command(step: Step) -> str:
    """A line for the script, and one for each long option with its values."""
    text = quote_program(step[0])
    for word in map(quote, step[1:]):
        starts_a_line = word.startswith("--") or word.rstrip("'\"").endswith(".py")
        text += f" \\\n  {word}" if starts_a_line else f" {word}"
    return text
