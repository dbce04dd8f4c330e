"""Plans and checks a plain command."""

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs.plan import JobPlan
from profiles.core import launching
from profiles.core.hooks import KindHooks
from profiles.core.schema import OneWord, Spec


class CommandSpec(Spec):
    command: list[OneWord] = []


def plan(spec: CommandSpec) -> JobPlan:
    if not spec.command:
        raise UserError("command is empty: name the program to run")
    command = [launching.with_home(spec.command[0]), *spec.command[1:]]
    return launching.plan(
        spec, command, wants_gpus="procs_per_node" in spec.launch.model_fields_set
    )


def check(spec: CommandSpec) -> list[Finding]:
    sizes = () if spec.launch.backend == "slurm" else ("nodes", "procs_per_node")
    unused = sorted(spec.launch.model_fields_set & {*sizes, "launcher", "python"})
    return launching.check(spec, {}) + [
        Finding(
            "warning",
            "no-effect",
            f"launch.{name} has no effect on a plain command",
            (f"launch.{name}",),
        )
        for name in unused
    ]


def preflight(spec: CommandSpec) -> list[Finding]:
    program = launching.with_home(spec.command[0])
    return launching.preflight(spec) or launching.missing_program(
        spec, program, "program", "command"
    )


HOOKS = KindHooks(CommandSpec, plan, check, preflight)
