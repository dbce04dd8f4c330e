"""The commands and their flags."""

import argparse
import math
from collections.abc import Callable, Mapping

_JOB = "a job's id, its last six characters, or its Slurm id"
_LOG = f"{_JOB}, or the path of a log or of vLLM's results"
_PROFILE = "a TOML file, or the name of a saved or bundled profile"
_RUNNABLE = f"a bash or sbatch script; or {_PROFILE}"
_SIMULATED = "a profile, a launch script, a Megatron log, a config.json or a simulator input"
_IMPORTED = "a bash or sbatch script, a Megatron log, a config.json, or a vLLM model list"


def parse(argv: list[str]) -> argparse.Namespace:
    """The result's `handler` names the function to call, as `module.function`."""
    parser, commands = build()
    first = argv[0] if argv else None
    if first is None or (len(argv) == 1 and first not in commands and first[:1] != "-"):
        return argparse.Namespace(handler="dashboard.dashboard", profile=first)
    # argparse cannot tell words after `--` from the optional PROFILE.
    split = argv.index("--") if first in ("run", "export", "diff") and "--" in argv else len(argv)
    args = parser.parse_args(argv[:split], argparse.Namespace(command=argv[split + 1 :]))
    if args.handler is None:
        parser.error("name a command")
    return args


def build() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """With each command's own parser, by name."""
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

    check = add("check", "check.check", "give the verdict on every launch", json=True)
    check.add_argument("files", nargs="+", metavar="FILE", help=f"{_IMPORTED}; or {_PROFILE}")
    _add_overrides(check)
    _add_variables(check)

    read = add("import", "importing.import_file", "write a profile for each launch", json=True)
    read.add_argument("file", metavar="FILE", help=_IMPORTED)
    read.add_argument("-o", "--output", required=True, metavar="DIR", help="folder to write to")
    _add_variables(read)

    run = add("run", "launch.run", "launch a script or profile, or any command after --", json=True)
    run.add_argument("profile", nargs="?", metavar="PROFILE", help=_RUNNABLE)
    _add_overrides(run)
    _add_variables(run)
    run.add_argument(
        "--rehearse", action="store_true", help="train a shrunken copy for a few steps, here"
    )
    run.add_argument("--on-slurm", action="store_true", help="rehearse on a node's CPUs instead")
    _add_launch_options(run)

    resume = add(
        "resume", "launch.resume", "continue training from its checkpoint, or a sweep", json=True
    )
    resume.add_argument("job", metavar="JOB", help=_JOB)
    resume.add_argument(
        "--exclude", action="append", default=[], metavar="HOST", help="do without this host"
    )
    resume.add_argument(
        "--exclude-failed", action="store_true", help="do without the host that the log blames"
    )
    _add_launch_options(resume)

    watch = add("watch", "dashboard.watch", "open the dashboard on the end of a log")
    watch.add_argument("job", metavar="JOB", help=_LOG)

    jobs = add("jobs", "jobs.list_jobs", "list jobs, newest first", json=True)
    jobs.add_argument("--all", action="store_true", help="with your other Slurm jobs")

    stop = add("stop", "jobs.stop", "end a job and all its processes", json=True)
    stop.add_argument("job", metavar="JOB", help=_JOB)
    stop.add_argument(
        "--grace", type=_not_negative(float), metavar="SECONDS", help="from SIGTERM to SIGKILL (10)"
    )

    logs = add("logs", "logs.logs", "print a log as plain text")
    logs.add_argument("job", metavar="JOB", help=f"{_JOB}, or the path of any log file")
    logs.add_argument("--tail", type=_not_negative(int), metavar="N", help="the last N lines only")
    logs.add_argument("--follow", action="store_true", help="keep printing until the job ends")
    logs.add_argument("--find", metavar="TEXT", help="only the lines that hold TEXT")
    logs.add_argument("--regex", metavar="PATTERN", help="only the lines that match")
    logs.add_argument("--rank", metavar="LIST", help="only these ranks' lines, as in 0,4-7")
    logs.add_argument("--severity", choices=["warning", "error"], help="only this and worse")
    logs.add_argument("--fold", action="store_true", help="once for a line that many ranks print")

    report = add("report", "report.report", "print a log's metrics and why it failed", json=True)
    report.add_argument("job", metavar="JOB", help=_LOG)
    report.add_argument("--csv", action="store_true", help="print the iterations or points as CSV")

    compare = add("compare", "compare.compare", "print what differs between jobs", json=True)
    compare.add_argument("jobs", nargs="+", metavar="JOB", help=_LOG)
    compare.add_argument(
        "--csv", action="store_true", help="print their iterations or points as CSV"
    )

    export = add("export", "launch.export", "print a profile as a standalone bash or sbatch script")
    export.add_argument("profile", metavar="PROFILE", help=_RUNNABLE)
    export.add_argument("--models", action="store_true", help="print its vLLM model list instead")
    _add_overrides(export)
    _add_variables(export)

    diff = add("diff", "launch.diff", "print the edits to a script, or write them into it")
    diff.add_argument("profile", metavar="PROFILE", help="a script, or a profile that edits one")
    diff.add_argument("--write", action="store_true", help="change the script's own files")
    _add_overrides(diff)
    _add_variables(diff)

    trace = add("trace", "trace.trace", "print a prefetch trace as Chrome trace JSON, for Perfetto")
    trace.add_argument("job", metavar="JOB", help=f"{_LOG} or trace")

    estimate = add("estimate", "simulator.estimate", "predict memory and step time", json=True)
    estimate.add_argument("files", nargs="+", metavar="FILE", help=_SIMULATED)
    _add_scenario(estimate)

    search = add("search", "simulator.search", "find the fastest layouts that fit", json=True)
    search.add_argument("file", metavar="FILE", help=_SIMULATED)
    search.add_argument("--gpus", type=int, metavar="N", help="how many; if unset, the file's")
    search.add_argument("--launch", type=int, default=1, metavar="N", help="of several in FILE (1)")
    _add_scenario(search)

    calibrate = add("calibrate", "simulator.calibrate", "fit the simulator to runs", json=True)
    calibrate.add_argument("jobs", nargs="+", metavar="JOB", help=f"{_JOB}, a log, or a FILE")
    calibrate.add_argument("--name", required=True, help="to store it under")
    calibrate.add_argument(
        "--step-s", action="append", type=float, metavar="SECONDS", help="measured, for each FILE"
    )
    calibrate.add_argument("--replace", action="store_true", help="a calibration of that name")
    calibrate.add_argument(
        "--force", action="store_true", help="take a --step-s that is far from the estimate"
    )
    _add_scenario(calibrate, calibrated=False)

    add("doctor", "doctor.doctor", "say what works on this machine, and what to install")

    completion = add("completion", "about.completion", "print the completion script for a shell")
    completion.add_argument("shell", choices=["bash", "zsh"])
    for names in ("--profiles", "--jobs"):  # for that script
        completion.add_argument(names, help=argparse.SUPPRESS)
    return parser, commands.choices


def _add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key, as in megatron.num-layers=16",
    )
    command.add_argument("--unset", action="append", default=[], metavar="KEY", help="remove a key")


def _add_scenario(command: argparse.ArgumentParser, *, calibrated: bool = True) -> None:
    command.add_argument("--gpu", metavar="NAME", help="if unset, the file's, or else H100-SXM")
    if calibrated:
        command.add_argument("--calibration", metavar="NAME", help="from moetui calibrate")
    _add_overrides(command)
    _add_variables(command)


def _add_launch_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--force", action="store_true", help="launch in spite of errors, unasked")
    command.add_argument(
        "--chain", type=_not_negative(int), default=0, metavar="N", help="queue N continuations too"
    )
    command.add_argument("--wait", action="store_true", help="return only when the job has ended")


def _add_variables(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--var",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable of the script, or an argument of it as in 1=VALUE",
    )


def _not_negative(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= (value := convert(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
        return value

    return number
