"""`moetui check`."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs.words import Expand, Word
from engines.masking import MASK, Masker, is_secret
from profiles.actions import verdicts
from profiles.actions.verdicts import Report
from profiles.document.fields import flag_of
from tui_app import wording
from tui_app.cli import output
from tui_app.cli.arguments.shared import variables_of

_MOST_PIPED = 16 << 20


def check(args: Namespace) -> int:
    gc.set_threshold(100_000)  # what is still to be imported makes many objects, and no garbage
    variables = variables_of(args.var)

    def of_file(file: str) -> list[Report]:
        return verdicts.of_file(file, args.set, args.unset, variables, ask=args.ask)

    reports = [
        report
        for file in args.files
        for report in (_of_standard_input(of_file) if file == "-" else of_file(file))
    ]
    if args.json:
        output.as_json([_as_json(report) for report in reports])
    else:
        output.say("\n\n".join(map(_as_text, reports)))
    outcomes = {report.ok for report in reports}
    if False in outcomes:
        return output.FAILED
    return output.UNUSABLE if None in outcomes else output.FINE


def _of_standard_input(of_file: Callable[[str], list[Report]]) -> list[Report]:
    import tempfile
    import tomllib

    content, suffix = sys.stdin.buffer.read(_MOST_PIPED + 1), "toml"
    if not content.strip() or len(content) > _MOST_PIPED:
        raise UserError(f"standard input is empty, or over {_MOST_PIPED >> 20} MiB")
    try:
        tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        suffix = "json" if content.lstrip().startswith(b"{") else "sh"
    with tempfile.TemporaryDirectory(prefix="moetui-") as folder:
        path = Path(folder, f"stdin.{suffix}")
        path.write_bytes(content)
        return [replace(r, where=r.where.replace(str(path), "stdin")) for r in of_file(str(path))]


def describe(finding: Finding, mask: Masker) -> dict[str, object]:
    return {
        "severity": finding.severity,
        "rule": finding.rule,
        "message": mask(finding.message),
        "flags": [f"--{name}" for name in map(flag_of, finding.keys) if name],
        "keys": [*finding.keys],
        "fix": dict(finding.fix) or None,
    }


def _as_json(report: Report) -> dict[str, object]:
    mask = report.profile.masker()

    def shown(word: Word, name: str = "") -> str:
        text = word.template if isinstance(word, Expand) else word
        return MASK if is_secret(name) else mask(text)

    def env(kind: type) -> dict[str, str]:
        return {name: shown(v, name) for name, v in report.env.items() if isinstance(v, kind)}

    return {
        "name": report.profile.name,
        "where": report.where,
        "ok": report.ok,
        "judged_by": report.judged_by and mask(report.judged_by.description),
        "world_size": report.world_size,
        "script": report.script and shown(report.script),
        "args": [*map(shown, report.args)],
        "env": env(str),
        "env_expanded": env(Expand),
        "unresolved": report.unresolved,
        "findings": [describe(finding, mask) for finding in report.findings],
        **(asdict(report.shape) if report.shape else {}),
    }


def _as_text(report: Report) -> str:
    lines = [f"{report.where}: {report.outcome}"]
    if report.judged_by and report.ok is not None:
        lines[0] += f" by {report.judged_by.description}"
    lines += [f"  {report.summary}"] * bool(report.summary)
    if shape := report.shape:
        sizes = f"{report.world_size} rank" + "s" * (report.world_size != 1)
        sizes += f", DP {shape.dp}, expert DP {shape.expert_dp}"
        sizes += f", {shape.microbatches} microbatch" + "es" * (shape.microbatches != 1)
        lines.append(
            f"  {sizes}" + (f", {wording.parameters(n)}" if (n := shape.params_total) else "")
        )
        ranks = " | ".join("+".join(map(str, counts)) for counts in shape.layers)
        lines.append(f"  layers on each pipeline rank: {ranks}")
    elif report.ok is None and not (
        report.summary or any(f.rule == "unresolved" for f in report.findings)
    ):
        names = ", ".join(report.unresolved)
        lines[0] += f": it depends on {names}" if names else ": not all its sizes are known"
    for finding in report.findings:
        lines.append(f"  {finding.severity}: {finding.message} [{finding.rule}]")
        if finding.fix:
            lines.append(f"    fix: {wording.fix(finding.fix)}")
    return report.profile.masker()("\n".join(lines))
