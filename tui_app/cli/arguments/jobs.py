"""The commands that start, list and stop jobs."""

import argparse

from tui_app.cli.arguments import shared


def declare(add: shared.AddCommand) -> None:
    run = add("run", "launch.run", "launch a script or profile, or any command after --", json=True)
    run.add_argument("profile", nargs="?", metavar="PROFILE", help=shared.RUNNABLE)
    shared.add_overrides(run)
    shared.add_variables(run)
    run.add_argument(
        "--rehearse", action="store_true", help="train a shrunken copy for a few steps, here"
    )
    run.add_argument("--on-slurm", action="store_true", help="rehearse on a node's CPUs instead")
    run.add_argument("--name", help="what to call the job, or a grid's group")
    run.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="launch a run for each value; with several, for each combination",
    )
    _add_grid_options(run)
    _add_launch_options(run)

    rerun = add("rerun", "grid.rerun", "launch a group's failed points again", json=True)
    rerun.add_argument("group", metavar="GROUP", help="its id, or its last six characters")
    rerun.add_argument(
        "--force", action="store_true", help="launch in spite of errors, and ask nothing"
    )
    rerun.add_argument("--wait", action="store_true", help="return only when they have ended")
    _add_grid_options(rerun)

    label = add("label", "grid.label", "rename a job, or write a note on it", json=True)
    label.add_argument("job", metavar="JOB", help=shared.JOB)
    label.add_argument("--name", help="its new name")
    label.add_argument("--note", help="the note; an empty one removes it")

    code = add("code", "grid.code", "print the commit and uncommitted changes that a job ran")
    code.add_argument("job", metavar="JOB", help=shared.JOB)

    resume = add(
        "resume", "launch.resume", "continue training from its checkpoint, or a sweep", json=True
    )
    resume.add_argument("job", metavar="JOB", help=shared.JOB)
    resume.add_argument(
        "--exclude", action="append", default=[], metavar="HOST", help="exclude this host"
    )
    resume.add_argument(
        "--exclude-failed", action="store_true", help="exclude the host that the log blames"
    )
    resume.add_argument(
        "--from-step",
        type=shared.not_negative(int),
        metavar="N",
        help="go back to this checkpoint, and keep the later ones",
    )
    shared.add_overrides(resume)
    _add_launch_options(resume)

    jobs = add("jobs", "jobs.list_jobs", "list jobs, newest first", json=True)
    jobs.add_argument(
        "--find",
        default="",
        metavar="WORDS",
        help="only jobs with these words in a name, note, group or id",
    )
    jobs.add_argument("--all", action="store_true", help="also list your other Slurm jobs")
    jobs.add_argument(
        "--alerts", action="store_true", help="only those that need a person, and why"
    )

    inspect = add("inspect", "guard.inspect", "name the rank that holds a job up", json=True)
    inspect.add_argument("job", metavar="JOB", help=shared.JOB)

    goodput = add("goodput", "guard.goodput", "show where a run's time went", json=True)
    goodput.add_argument("job", metavar="JOB", help=shared.JOB)

    saved = add("checkpoints", "guard.checkpoints", "list a run's checkpoints", json=True)
    saved.add_argument("job", metavar="JOB", help=f"{shared.JOB}, or a --save folder")
    saved.add_argument(
        "--keep",
        type=shared.not_negative(int),
        metavar="N",
        help="delete all but the newest N whole ones",
    )
    saved.add_argument("--yes", action="store_true", help="delete them unasked")

    stop = add("stop", "jobs.stop", "end a job and all its processes", json=True)
    stop.add_argument("job", metavar="JOB", help=f"a group, or {shared.JOB}")
    stop.add_argument(
        "--grace",
        type=shared.not_negative(float),
        metavar="SECONDS",
        help="from SIGTERM to SIGKILL (10)",
    )


def _add_grid_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--at-once",
        type=shared.not_negative(int),
        metavar="N",
        help="how many points may run together (1 here, 4 on Slurm)",
    )
    command.add_argument("--skip-invalid", action="store_true", help="launch the valid points")


def _add_launch_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--force", action="store_true", help="launch in spite of errors, and ask nothing"
    )
    command.add_argument(
        "--chain",
        type=shared.not_negative(int),
        default=0,
        metavar="N",
        help="queue N continuations too",
    )
    command.add_argument("--wait", action="store_true", help="return only when the job has ended")
