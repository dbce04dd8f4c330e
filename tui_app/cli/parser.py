"""Parses the command line."""

import argparse
from collections.abc import Mapping


def parse(argv: list[str]) -> argparse.Namespace:
    """The result's `handler` names the function to call, as `module.function`."""
    if not argv:  # the first frame need not wait for every command's flags
        return argparse.Namespace(handler="dashboard.dashboard", profile=None)
    parser, commands = build()
    first = argv[0]
    if len(argv) == 1 and first not in commands and first[:1] != "-":
        return argparse.Namespace(handler="dashboard.dashboard", profile=first)
    # argparse cannot tell words after `--` from the optional PROFILE.
    split = argv.index("--") if first in ("run", "export", "diff") and "--" in argv else len(argv)
    args = parser.parse_args(argv[:split], argparse.Namespace(command=argv[split + 1 :]))
    if args.handler is None:
        parser.error("name a command")
    return args


def build() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """With each command's own parser, by name."""
    from tui_app.cli.arguments import jobs, logs, profiles, simulator

    parser = argparse.ArgumentParser(
        prog="moetui",
        usage="moetui [FILE]\n       moetui COMMAND ...",
        description="Check, launch and watch MoE jobs. With no command, opens the dashboard.",
    )
    parser.add_argument(
        "--version",
        dest="handler",
        action="store_const",
        const="about.version",
        help="print and exit",
    )
    commands = parser.add_subparsers(prog="moetui", metavar="COMMAND")

    def add(name: str, handler: str, help: str, *, json: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        command.set_defaults(handler=handler, usage_error=command.error)
        if json:
            command.add_argument("--json", action="store_true", help="print one JSON value")
        return command

    for group in (profiles, jobs, logs, simulator):
        group.declare(add)

    example = add("example", "example.example", "write a training script that runs on any CPU")
    example.add_argument("folder", metavar="DIR", help="folder to write it to")

    add("doctor", "doctor.doctor", "say what works on this machine, and what to install")

    completion = add("completion", "about.completion", "print the completion script for a shell")
    completion.add_argument("shell", choices=["bash", "zsh"])
    for names in ("--profiles", "--jobs"):  # for that script
        completion.add_argument(names, help=argparse.SUPPRESS)
    return parser, commands.choices
