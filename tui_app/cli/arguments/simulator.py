"""The commands that predict a run."""

import argparse

from tui_app.cli.arguments import shared

_SIMULATED = "a profile, a launch script, a Megatron log, a config.json or a simulator input"


def declare(add: shared.AddCommand) -> None:
    estimate = add("estimate", "simulator.estimate", "predict memory and step time", json=True)
    estimate.add_argument("files", nargs="+", metavar="FILE", help=_SIMULATED)
    _add_scenario(estimate)

    search = add("search", "simulator.search", "find the fastest layouts that fit", json=True)
    search.add_argument("file", metavar="FILE", help=_SIMULATED)
    search.add_argument("--gpus", type=int, metavar="N", help="how many; if unset, the file's")
    search.add_argument("--launch", type=int, default=1, metavar="N", help="of several in FILE (1)")
    _add_scenario(search)

    calibrate = add("calibrate", "simulator.calibrate", "fit the simulator to runs", json=True)
    calibrate.add_argument("jobs", nargs="+", metavar="JOB", help=f"{shared.JOB}, a log, or a FILE")
    calibrate.add_argument("--name", required=True, help="to store it under")
    calibrate.add_argument(
        "--step-s", action="append", type=float, metavar="SECONDS", help="measured, for each FILE"
    )
    calibrate.add_argument("--replace", action="store_true", help="a calibration of that name")
    calibrate.add_argument(
        "--force", action="store_true", help="take a --step-s that is far from the estimate"
    )
    _add_scenario(calibrate, calibrated=False)


def _add_scenario(command: argparse.ArgumentParser, *, calibrated: bool = True) -> None:
    command.add_argument("--gpu", metavar="NAME", help="if unset, the file's, or else H100-SXM")
    if calibrated:
        command.add_argument("--calibration", metavar="NAME", help="from moetui calibrate")
    shared.add_overrides(command)
    shared.add_variables(command)

