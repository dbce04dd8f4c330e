"""`moetui run`, `moetui resume` and `moetui export`."""

import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial

from engines.errors import UserError
from engines.findings import Finding
from engines.guard import journal
from engines.jobs import labels, store
from engines.jobs.job import Job
from engines.logs.io.text import plain
from engines.masking import Masker
from profiles.actions import checks, gate, restarts, resuming
from profiles.actions.gate import LaunchRequest
from profiles.core import monitoring, outputs, profile
from profiles.document import sources
from profiles.document import store as profile_store
from profiles.kinds.train.rehearsal import Refused
from tui_app import wording
from tui_app.cli import check, grid, jobs, output, report
from tui_app.cli.importing import ask, variables_of


def run(args: Namespace) -> int:
    if args.profile is None and not args.command:
        args.usage_error("give either a PROFILE or SCRIPT, or a command after --")
    if args.on_slurm and not args.rehearse:
        args.usage_error("--on-slurm is for --rehearse; otherwise use --set launch.backend=slurm")
    chosen = _chosen(args)
    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not (args.json or args.force)
    while may_ask and (wanted := checks.lacking_arguments(chosen)):
        chosen = chosen.with_variables({wanted[0].name: ask(wanted[0], chosen.masker())})
    if args.name is not None:
        chosen = replace(chosen, name=labels.as_name(args.name))
    if args.grid:
        return grid.run(args, chosen)
    if args.at_once is not None or args.skip_invalid:
        args.usage_error("--at-once and --skip-invalid are for --grid")
    mask = chosen.masker()
    try:
        rehearse = partial(gate.prepare_rehearsal, on_slurm=args.on_slurm)
        request = rehearse(chosen) if args.rehearse else gate.prepare(chosen)
    except Refused as refusal:
        output.complain(mask(str(refusal)))
        return _not_launched(args, [Finding("error", "rehearsal", str(refusal))], mask)
    return _launch(args, request, "rehearsal: ")


def _chosen(args: Namespace) -> profile.Profile:
    """Words after `--` are a command, or the arguments of a script."""
    base = gate.command_profile(args.command) if args.profile is None else _load(args.profile)
    variables = variables_of(args.var)
    if args.profile is not None and args.command:
        if not base.is_a_scripts:
            args.usage_error("give either a PROFILE, or a command after --")
        variables |= {str(number): word for number, word in enumerate(args.command, 1)}
    return base.with_variables(variables).overridden(args.set, args.unset)


def _load(reference: str) -> profile.Profile:
    try:
        return profile.load(reference)
    except UserError:
        if sources.is_profile(path := profile_store.find(reference)) or sources.is_script(path):
            raise
        raise UserError(
            f"{reference} is not a profile or a script: `moetui import` may make one of it"
        ) from None


def resume(args: Namespace) -> int:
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
        more = {"changes": changes, "continuations": [*map(jobs.describe, chain[1:])]}
        output.as_json(jobs.describe(first) | {name: v for name, v in more.items() if v})
    elif args.wait:
        for job in chain:
            output.say(f"{wording.state(job)} after {wording.duration(job.elapsed_s or 0)}")
        if last.state == "failed" or (
            request.profile.is_a_scripts and monitoring.whole(last).failure
        ):
            report.explain(outputs.of_job(last))
    has_failed = not is_whole or (args.wait and last.state != "succeeded")
    return output.FAILED if has_failed else output.FINE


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
    if args.json:
        output.as_json({"id": None, "findings": [check.describe(f, mask) for f in findings]})
    return output.FAILED


def _model_list(chosen: profile.Profile) -> str:
    from profiles.kinds.vllm import listing

    text, left_out = listing.export(chosen)
    for note in left_out:
        output.complain(note)
    return text


def export(args: Namespace) -> int:
    chosen = _chosen(args)
    if chosen.spec().guard.acts:
        output.complain("an exported script runs without the guard")
    return _print_script(chosen, _model_list(chosen) if args.models else restarts.exported(chosen))


def diff(args: Namespace) -> int:
    from profiles.kinds.script import writing

    chosen = _chosen(args)
    if not args.write:
        return _print_script(chosen, writing.diff(chosen.spec()))
    written = writing.write_back(chosen.spec())
    output.say("\n".join(f"wrote {path}" for path in written) or "there are no edits to write")
    return output.FINE


def _print_script(chosen: profile.Profile, script: str) -> int:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(script.encode(errors="surrogateescape"))
        if chosen.masker()(script) != script:
            output.complain("this holds a secret in plain text: keep it private, as with chmod 600")
        return output.FINE
    shown = chosen.masker()(script)
    output.say(shown.rstrip("\n"))
    if shown != script:
        output.complain("secrets are masked on screen; redirect to a file for a script that runs")
    return output.FINE
