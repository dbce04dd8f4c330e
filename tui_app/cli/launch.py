"""`moetui run` and `moetui resume`. What a plain launch does without is imported late."""

import sys
from argparse import Namespace
from dataclasses import replace

from engines.errors import UserError
from engines.findings import Finding
from engines.guard import journal
from engines.jobs import labels, store
from engines.jobs.job import Job, describe
from engines.logs.io.text import plain
from engines.masking import Masker
from profiles.actions import checks, gate, resuming
from profiles.actions.gate import LaunchRequest
from profiles.core.profile import Profile
from tui_app import wording
from tui_app.cli import output
from tui_app.cli.choosing import chosen_in


def run(args: Namespace) -> int:
    if args.profile is None and not args.command:
        args.usage_error("give either a PROFILE or SCRIPT, or a command after --")
    if args.on_slurm and not args.rehearse:
        args.usage_error("--on-slurm is for --rehearse; otherwise use --set launch.backend=slurm")
    chosen = chosen_in(args)
    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not (args.json or args.force)
    while may_ask and (wanted := checks.lacking_arguments(chosen)):
        from tui_app.cli.importing import ask

        chosen = chosen.with_variables({wanted[0].name: ask(wanted[0], chosen.masker())})
    if args.name is not None:
        chosen = replace(chosen, name=labels.as_name(args.name))
    if args.grid:
        from tui_app.cli import grid

        return grid.run(args, chosen)
    if args.at_once is not None or args.skip_invalid:
        args.usage_error("--at-once and --skip-invalid are for --grid")
    return _rehearse(args, chosen) if args.rehearse else _launch(args, gate.prepare(chosen))


def _rehearse(args: Namespace, chosen: Profile) -> int:
    from profiles.kinds.train.rehearsal import Refused

    mask = chosen.masker()
    try:
        request = gate.prepare_rehearsal(chosen, on_slurm=args.on_slurm)
    except Refused as refusal:
        output.complain(mask(str(refusal)))
        return _not_launched(args, [Finding("error", "rehearsal", str(refusal))], mask)
    return _launch(args, request, "rehearsal: ")


def resume(args: Namespace) -> int:
    from profiles.core import monitoring, outputs

    job, hosts = outputs.find_job(args.job), [*args.exclude]
    if args.exclude_failed:
        host = resuming.failed_host(job, monitoring.whole(job).failure)
        if host is None:
            raise UserError("the log blames no one host: name it with --exclude")
        hosts.append(host)
    changes = resuming.Changes(args.set, args.unset, args.from_step)
    return _launch(args, resuming.prepare(job, hosts, changes))


def _launch(args: Namespace, request: LaunchRequest, preface: str = "") -> int:
    if args.chain:
        resuming.require_chainable(request, args.chain)
    mask = request.profile.masker()
    changes = [*map(mask, request.changes)]
    for change in changes:
        output.complain(preface + change)
    if request.plan.preview and "\n--- " in request.plan.preview:
        print(plain(mask(request.plan.preview)), file=sys.stderr)
    for finding in request.findings:
        output.complain(mask(f"{finding.severity}: {finding.message}"))
    try:
        chain = [_through_the_gate(args, request)]
    except KeyboardInterrupt:
        if request.plan.backend == "slurm":
            output.complain("the job may be queued all the same; `moetui jobs` will show it")
        raise
    except gate.Blocked:
        output.complain("not launched; --force launches anyway")
        return _not_launched(args, request.findings, mask)

    if not args.json:
        output.say(f"{_announcement(chain[0])}\nlog: {chain[0].log}")
    is_whole = _queue_continuations(args, chain)
    sys.stdout.flush()
    if args.wait:
        try:
            chain = [*map(store.wait, chain)]
            while later := journal.continuation(chain[-1]):
                chain.append(store.wait(later))
        except KeyboardInterrupt:
            output.complain(f"the job keeps running; `moetui stop {chain[0].id}` ends it")
            raise
    first, last = chain[0], chain[-1]
    if args.json:
        more = {"changes": changes, "continuations": [*map(describe, chain[1:])]}
        output.as_json(describe(first) | {name: v for name, v in more.items() if v})
    elif args.wait:
        for job in chain:
            output.say(f"{wording.state(job)} after {wording.duration(job.elapsed_s or 0)}")
        if last.state == "failed" or request.profile.is_a_scripts:
            _explain_any_failure(last)
    has_failed = not is_whole or (args.wait and last.state != "succeeded")
    return output.FAILED if has_failed else output.FINE


def _explain_any_failure(job: Job) -> None:
    """A script may succeed though its training has not."""
    from profiles.core import monitoring, outputs
    from tui_app.cli import report

    if job.state == "failed" or monitoring.whole(job).failure:
        report.explain(outputs.of_job(job))


def _queue_continuations(args: Namespace, chain: list[Job]) -> bool:
    """Adds them to `chain`. A cluster may limit how many jobs a user has queued."""
    for number in range(1, args.chain + 1):
        try:
            chain.append(gate.launch(resuming.prepare(chain[-1]), force=args.force))
        except UserError as error:
            output.complain(f"continuation {number} of {args.chain} was not queued: {error}")
            return False
        if not args.json:
            output.say(f"{_announcement(chain[-1])}, to continue it")
    return True


def _announcement(job: Job) -> str:
    if job.problem and not job.slurm_id:
        return f"{job.id}: {job.problem}"
    return f"queued {job.id} as Slurm job {job.slurm_id}" if job.slurm_id else f"started {job.id}"


def _through_the_gate(args: Namespace, request: LaunchRequest) -> Job:
    """With nobody to ask, the warning about a login node has to do."""
    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not args.json
    try:
        return gate.launch(request, force=args.force, on_login_node=not may_ask)
    except gate.NeedsConsent:
        print("Run it on the login node? [y/N] ", end="", file=sys.stderr, flush=True)
        agrees = sys.stdin.readline().strip().lower() in ("y", "yes")
        return gate.launch(request, on_login_node=agrees)


def _not_launched(args: Namespace, findings: list[Finding], mask: Masker) -> int:
    from tui_app.cli import check

    if args.json:
        output.as_json({"id": None, "findings": [check.describe(f, mask) for f in findings]})
    return output.FAILED
