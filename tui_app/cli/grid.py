"""`moetui run --grid`, and the commands that take a group or name a job."""

import os
import sys
from argparse import Namespace
from dataclasses import replace

from engines.errors import UserError, explained
from engines.jobs import git, groups, labels, store
from engines.jobs.groups import Group
from engines.jobs.job import Job, describe
from engines.masking import Masker
from profiles.actions import gate, grid
from profiles.actions.grid import Grid
from profiles.core import outputs
from profiles.core.profile import Profile
from tui_app import wording
from tui_app.cli import check, output


def run(args: Namespace, profile: Profile) -> int:
    if args.rehearse or args.chain:
        args.usage_error("--grid goes with neither --rehearse nor --chain")
    if args.at_once == 0:
        args.usage_error("--at-once must be 1 or more")
    return _launch(args, grid.prepare(profile, args.grid, args.at_once), profile.masker())


def rerun(args: Namespace) -> int:
    if (group := groups.find(args.group)) is None:
        raise UserError(f"there is no group {args.group!r}; `moetui jobs` lists each job's")
    mask = outputs.of_job(group.jobs[0]).masker()
    return _launch(args, grid.prepare_again(group, args.at_once), mask)


def stop(args: Namespace, group: Group) -> int:
    _print(args, grid.stop(group, args.grace))
    return output.FINE


def label(args: Namespace) -> int:
    job = outputs.find_job(args.job)
    if args.name is not None or args.note is not None:
        job = replace(job, label=labels.write(job.folder.path, name=args.name, note=args.note))
    if args.json:
        output.as_json(describe(job))
    else:
        output.say("\n".join(filter(None, [f"{job.id}  {job.name}", job.label.note])))
    return output.FINE


def code(args: Namespace) -> int:
    job = outputs.find_job(args.job)
    path, record = job.folder.path / git.CHANGES, job.record
    if not (record and record.git_commit):
        raise UserError(f"the code that {job.name} ran was in no git repository")
    if record.git_dirty and not path.exists():
        output.complain("it had uncommitted changes, and its folder has no record of them")
    with explained(f"read {path}"):
        patch = f"# commit {record.git_commit}\n".encode() + (
            path.read_bytes() if path.exists() else b""
        )
    if sys.stdout.isatty():
        output.say(os.fsdecode(patch).rstrip("\n"))
    else:
        sys.stdout.buffer.write(patch)
    return output.FINE


def _launch(args: Namespace, checked: Grid, mask: Masker) -> int:
    for change in checked.changes:
        output.complain(mask(change))
    for warning in checked.warnings:
        output.complain(mask(f"warning: {warning}"))
    for point in checked.points:
        for finding in point.errors:
            output.complain(mask(f"error: {point.name}: {finding.message}"))
    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not args.json
    valid, total = len(checked.valid), len(checked.points)
    if args.force:
        may_go = any(point.request for point in checked.points)
    else:
        may_go = valid == total or bool(valid and args.skip_invalid)
        if valid and may_ask and not may_go:
            may_go = _agrees(f"Launch the other {valid}?")
    if not may_go:
        return _refuse(args, checked, mask)
    burdens = any(point.request and point.request.burdens_the_login_node for point in checked.valid)
    if burdens and may_ask and not (args.force or _agrees("Run them on the login node?")):
        raise gate.NeedsConsent("not launched: this is a login node")
    launched: list[Job] = []
    try:
        for job in grid.launch(checked, force=args.force, on_login_node=True):
            launched.append(job)  # those before a refusal count
    except UserError as error:  # a cluster may limit how many jobs a user has queued
        output.complain(mask(f"only {len(launched)} of {total} were launched: {error}"))
        _print(args, launched)
        return output.FAILED
    except KeyboardInterrupt:
        output.complain(f"some may have been launched; `moetui stop {checked.group}` ends them")
        raise
    return _follow(args, checked, launched)


def _follow(args: Namespace, checked: Grid, launched: list[Job]) -> int:
    if not args.json:
        output.say(f"group {checked.group}: {len(launched)} jobs, {checked.at_once} at a time")
        sys.stdout.flush()
    try:
        launched = [*map(store.wait, launched)] if args.wait else launched
    except KeyboardInterrupt:
        output.complain(f"the jobs go on; `moetui stop {checked.group}` ends them")
        raise
    _print(args, launched)
    has_failed = args.wait and any(job.state != "succeeded" for job in launched)
    return output.FAILED if has_failed else output.FINE


def _refuse(args: Namespace, checked: Grid, mask: Masker) -> int:
    valid, total = len(checked.valid), len(checked.points)
    others = f"--skip-invalid launches the other {valid}, and " * bool(valid)
    invalid = f"{total - valid} of {total} points are invalid"
    output.complain(f"not launched: {invalid}; {others}--force launches anyway")
    if args.json:
        output.as_json(
            [
                {
                    "id": None,
                    "name": p.name,
                    "findings": [check.describe(f, mask) for f in p.findings],
                }
                for p in checked.points
            ]
        )
    return output.FAILED


def _agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print(args: Namespace, listed: list[Job]) -> None:
    if args.json:
        output.as_json([*map(describe, listed)])
    else:
        output.table([(job.id, job.name, wording.state(job), job.slurm_id or "") for job in listed])
