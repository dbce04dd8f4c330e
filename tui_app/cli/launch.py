"""`moetui run` and `moetui export`."""

import sys
from argparse import Namespace

from engines.jobs import store
from profiles import actions, outputs, profile
from tui_app import wording
from tui_app.cli import jobs, output, report


def run(args: Namespace) -> int:
    if bool(args.profile is not None) == bool(args.command):
        args.usage_error("give either a PROFILE, or a command after --")
    base = actions.command_profile(args.command) if args.command else profile.load(args.profile)
    prepared = actions.prepare(base.overridden(args.set, args.unset))
    mask = prepared.profile.masker()
    for finding in prepared.findings:
        output.complain(mask(f"{finding.severity}: {finding.message}"))
    if prepared.is_blocked and not args.force:
        output.complain("not launched; --force launches anyway")
        if args.json:
            findings = [
                {"severity": f.severity, "rule": f.rule, "message": mask(f.message)}
                for f in prepared.findings
            ]
            output.as_json({"id": None, "findings": findings})
        return output.FAILED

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
        output.as_json(jobs.describe(job))
    elif args.wait:
        output.say(f"{wording.state(job)} after {wording.duration(job.elapsed_s)}")
        if job.state == "failed":
            report.explain(outputs.of_job(job))
    return output.FAILED if args.wait and job.state != "succeeded" else output.FINE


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
