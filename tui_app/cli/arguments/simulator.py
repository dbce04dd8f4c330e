"""The commands that predict a run."""

import argparse

from tui_app.cli.arguments import serving, shared

_SIMULATED = (
    "a profile, script, Megatron log or simulator input; or a model's config, folder or name"
)


def declare(add: shared.AddCommand) -> None:
    estimate = add("estimate", "simulator.estimate", "predict memory and step time", json=True)
    estimate.add_argument("files", nargs="+", metavar="FILE", help=_SIMULATED)
    _add_scenario(estimate)
    serving.add_traffic(estimate)

    search = add("search", "simulator.search", "find the fastest layouts that fit", json=True)
    _add_search(search)
    serving.add_traffic(search, has_limits=True)

    plan = add("plan", "plan.plan", "make a training run of a model, GPUs and tokens", json=True)
    _add_search(plan)
    plan.add_argument("-o", "--output", metavar="PROFILE", help="a file, or a name to save it as")
    plan.add_argument(
        "--row", type=int, default=1, metavar="N", help="use this row of the search (default: 1)"
    )

    flatten = add("flatten", "plan.flatten", "print a profile with all that it inherits")
    flatten.add_argument("profile", metavar="PROFILE", help=shared.PROFILE)
    shared.add_overrides(flatten)

    calibrate = add("calibrate", "simulator.calibrate", "fit the simulator to runs", json=True)
    calibrate.add_argument("jobs", nargs="+", metavar="JOB", help=f"{shared.JOB}, a log, or a FILE")
    calibrate.add_argument("--name", required=True, help="the name to store the calibration under")
    calibrate.add_argument(
        "--step-s",
        action="append",
        type=float,
        metavar="SECONDS",
        help="measured step time, once for each FILE",
    )
    calibrate.add_argument(
        "--replace", action="store_true", help="overwrite a calibration of that name"
    )
    calibrate.add_argument(
        "--force", action="store_true", help="take a --step-s that is far from the estimate"
    )
    _add_scenario(calibrate, calibrated=False)


def _add_search(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help=_SIMULATED)
    count = command.add_mutually_exclusive_group()
    count.add_argument("--gpus", type=int, metavar="N", help="GPUs to use (default: the file's)")
    count.add_argument("--max-gpus", type=int, metavar="N", help="use up to N GPUs, in whole nodes")
    command.add_argument("--tokens", metavar="COUNT", help="tokens to train on, as in 2T or 300B")
    command.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="fix tp, cp, pp, vpp, ep, etp, micro, batch, recompute, dispatcher, overlap or a flag",
    )
    command.add_argument("--fp8", action="store_true", help="try FP8 too")
    command.add_argument(
        "--launch", type=int, default=1, metavar="N", help="which launch in FILE (default: 1)"
    )
    _add_scenario(command)


def _add_scenario(command: argparse.ArgumentParser, *, calibrated: bool = True) -> None:
    command.add_argument(
        "--gpu", metavar="NAME", help="GPU model (default: the file's, or H100-SXM)"
    )
    if calibrated:
        command.add_argument(
            "--calibration", metavar="NAME", help="a name given to moetui calibrate"
        )
    shared.add_overrides(command)
    shared.add_variables(command)
