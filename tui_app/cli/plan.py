"""`moetui plan`."""

import os
import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from engines import home
from engines.errors import UserError
from engines.simulator.estimate import GIB
from engines.simulator.features import MOST_ROWS
from profiles.core.profile import EXTENDS, load
from profiles.document import store
from profiles.document.values import dotted, dumps, parse_key
from profiles.estimating.planning import Plan, Planner
from profiles.importing.writing import names_for
from tui_app import forecast_words, plan_words
from tui_app.cli import output, simulator


def plan(args: Namespace) -> int:
    if not 1 <= args.row <= MOST_ROWS:
        raise UserError(f"--row is from 1 to {MOST_ROWS}, not {args.row}")
    path = _destination(args.output)
    keys = [dotted(parse_key(text.partition("=")[0])) for text in (*args.set, *args.unset)]
    set_flags = [key.removeprefix("megatron.") for key in keys if key.startswith("megatron.")]
    request = simulator.request_of(args, set_flags)
    kept = {*keys, *(f"megatron.{flag}" for flag in request.constraints.flags)}
    with simulator.placed(request.where, request.case.profile):
        planner = Planner(request.case, kept)
    constraints = replace(request.constraints, rows=args.row)
    outcome = simulator.searched(request._replace(case=planner.case, constraints=constraints))
    if not (outcome and outcome.best):
        if outcome:
            output.complain(forecast_words.no_fit(outcome))
        return output.FAILED
    if args.row > len(outcome.best):
        raise UserError(f"--row {args.row}: the search found {len(outcome.best)} layouts")
    (name,) = names_for(path or Path(f"{request.case.profile.name}.toml"), 1)
    made = planner.plan(outcome.best[args.row - 1], name)
    written = made.write(path) if path and not made.faults else None
    if args.json:
        output.as_json(_as_json(made, planner, written))
    else:
        _print(made, args.output if written else None)
    if made.faults:
        output.complain(made.profile.masker()(f"no profile is written: {made.faults[0].message}"))
    return output.FAILED if made.faults else output.FINE


def flatten(args: Namespace) -> int:
    """For a colleague, who has none of the profiles that it extends."""
    profile = load(args.profile).overridden(args.set, args.unset)
    text = dumps({key: value for key, value in profile.values.items() if key != EXTENDS})
    masked = profile.masker()(text)
    if sys.stdout.isatty():
        output.say(masked.rstrip("\n"))
    else:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    if masked != text:
        output.complain("this holds a secret: take it out before you pass the profile on")
    return output.FINE


def _destination(typed: str | None) -> Path | None:
    """A bare name is a saved profile's, as elsewhere."""
    if typed is None:
        return None
    is_a_file = "/" in typed or typed.lower().endswith(".toml")
    path = home.typed_path(typed) if is_a_file else store.path_for(typed)
    if os.path.lexists(path):
        raise UserError(f"{path} exists already: give -o another name")
    return path


def _as_json(made: Plan, planner: Planner, path: Path | None) -> dict[str, object]:
    found, mask = made.estimate, made.profile.masker()
    return {
        **simulator.figures(planner.case, found),
        "profile": path and str(path),
        "train_iters": found.run.train_iters,
        "checkpoint_gib": made.checkpoint_bytes / GIB,
        "disk_gib": made.disk_bytes / GIB,
        "jobs": made.jobs,
        "chain": made.continuations,
        "duration_s": found.duration
        and {k: v for k, v in found.duration._asdict().items() if k != "jobs"},
        "assumptions": [
            each._replace(value=mask(each.value))._asdict() for each in made.assumptions
        ],
        "data": [each._replace(prefix=mask(each.prefix))._asdict() for each in made.sources],
        "findings": [
            {"severity": f.severity, "rule": f.rule, "message": mask(f.message)}
            for f in made.findings
        ],
        "notes": [*map(mask, made.notes)],
    }


def _print(made: Plan, reference: str | None) -> None:
    mask = made.profile.masker()
    output.say(mask("\n  ".join(plan_words.summary(made))) + "\n")
    if made.sources:
        output.table(
            [
                plan_words.SOURCE_HEADINGS,
                *([*map(mask, row)] for row in plan_words.source_rows(made)),
            ]
        )
        output.say("")
    output.table(
        [
            ("Assumed; --set changes it", "Value", "Why"),
            *([*map(mask, a)] for a in made.assumptions),
        ]
    )
    last = plan_words.next_steps(made, shlex.quote(reference)) if reference else []
    last = last or ["-o PROFILE writes it."] * (not made.faults)
    output.say(mask("\n".join(["", *plan_words.remarks(made), *last])))
