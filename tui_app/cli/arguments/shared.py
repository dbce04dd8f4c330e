"""Flags and help texts that several commands have."""

import argparse
import math
from collections.abc import Callable, Iterable
from typing import Protocol

from engines.errors import UserError

JOB = "a job's id, its last six characters, or its Slurm id"
LOG = f"{JOB}, or the path of a log or of vLLM's results"
PROFILE = "a TOML file, or the name of a saved or bundled profile"
RUNNABLE = f"a bash or sbatch script; or {PROFILE}"
IMPORTED = "a bash or sbatch script, a Megatron log, a config.json, or a vLLM model list"


class AddCommand(Protocol):
    def __call__(
        self, name: str, handler: str, help: str, *, json: bool = False
    ) -> argparse.ArgumentParser: ...


def add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key, as in megatron.num-layers=16",
    )
    command.add_argument("--unset", action="append", default=[], metavar="KEY", help="remove a key")


def add_variables(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--var",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable of the script, or an argument of it as in 1=VALUE",
    )


def not_negative(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= (value := convert(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
        return value

    return number


def variables_of(assignments: Iterable[str]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (assignment.partition("=") for assignment in assignments):
        if not equals:
            raise UserError(f"--var {name}: expected NAME=VALUE")
        variables[name] = value
    return variables
