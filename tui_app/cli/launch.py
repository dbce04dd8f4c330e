"""`moetui run` and `moetui export`."""

import sys
from argparse import Namespace

from engines.findings import Finding
from engines.jobs import store
from engines.masking import Masker
from profiles import actions, outputs, profile
from profiles.rehearsal import Refused
from tui_app import wording
from tui_app.cli import check, jobs, output, report


def run(args: Namespace) -> int:
    if bool(args.profile is not None) == bool(args.command):
        args.usage_error("give either a PROFILE, or a command after --")
    base = actions.command_profile(args.command) if args.command else profile.load(args.profile)
    chosen = base.overridden(args.set, args.unset)
    mask = chosen.masker()
    try:
        prepared = actions.prepare_rehearsal(chosen) if args.rehearse else actions.prepare(chosen)
    except Refused as refusal:
        output.complain(mask(str(refusal)))
        return _not_launched(args, [Finding("error", "rehearsal", str(refusal))], mask)
    changes = [*map(mask, prepared.changes)]
    for change in changes:
        output.complain(f"rehearsal: {change}")
    for finding in prepared.findings:
        output.complain(mask(f"{finding.severity}: {finding.message}"))
    if prepared.is_blocked and not args.force:
        output.complain("not launched; --force launches anyway")
        return _not_launched(args, prepared.findings, mask)

    job = actions.launch(prepared)
    if not args.json:
        output.say(f"started {job.id}\nlog: {job.log}")
        sys.stdout.flush()
    if args.wait:
        try:
            job = store.wait(job)
        except KeyboardInterrupt:
            output.complain(f"the job goes on; `moetui stop {job.id}` ends it")
            raise
    if args.json:
        output.as_json(jobs.describe(job) | ({"changes": changes} if changes else {}))
    elif args.wait:
        output.say(f"{wording.state(job)} after {wording.duration(job.elapsed_s)}")
        if job.state == "failed":
            report.explain(outputs.of_job(job))
    return output.FAILED if args.wait and job.state != "succeeded" else output.FINE


def _not_launched(args: Namespace, findings: list[Finding], mask: Masker) -> int:
    if args.json:
        output.as_json({"id": None, "findings": [check.describe(f, mask) for f in findings]})
    return output.FAILED


def export(args: Namespace) -> int:
    chosen = profile.load(args.profile).overridden(args.set, args.unset)
    script = chosen.script()
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(script.encode(errors="surrogateescape"))
        return output.FINE
    shown = chosen.masker()(script)
    output.say(shown.rstrip("\n"))
    if shown != script:
        output.complain("secrets are masked on screen; redirect to a file for a script that runs")
    return output.FINE
