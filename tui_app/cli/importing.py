"""`moetui import`."""

import getpass
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from engines import home
from engines.errors import UserError
from engines.logs.io.text import plain
from engines.masking import Masker, is_secret
from engines.models import reading
from profiles.actions import importing
from profiles.document.values import as_text
from profiles.importing import writing
from profiles.importing.results import Import, Unresolved
from tui_app.cli import output
from tui_app.cli.arguments.shared import variables_of


def import_file(args: Namespace) -> int:
    path, variables = Path(os.path.expanduser(args.file)), variables_of(args.var)  # noqa: PTH111
    path = reading.locate(args.file) or path
    found = importing.read(path, variables)
    may_ask = sys.stdin.isatty() and sys.stderr.isatty() and not args.json
    # One answer may settle others, or lead to a branch with new ones.
    while may_ask and (
        wanted := next((u for u in found.unresolved if u.name not in variables), None)
    ):
        variables[wanted.name] = ask(wanted, _masker(found, variables))
        found = importing.read(path, variables)

    mask = _masker(found, variables)
    if args.json and found.unresolved:
        _print_json(found, [], mask)
    try:
        written = writing.write(found, home.typed_path(args.output))
    except UserError as error:
        for line in mask(str(error)).splitlines():
            output.complain(line)
        return output.UNUSABLE
    if args.json:
        _print_json(found, written, mask)
        return output.FINE
    lines = [f"wrote {file}" for file in written]
    lines += ["left out:"] * bool(found.left_out) + [f"  {line}" for line in found.left_out]
    output.say(mask("\n".join(lines)))
    return output.FINE


def ask(wanted: Unresolved, mask: Masker) -> str:
    output.complain(mask(f"{wanted.where}: {wanted.name} comes from {wanted.source}"))
    prompt = f"{plain(wanted.name)} = "
    try:
        if is_secret(wanted.name):
            return getpass.getpass(prompt)
        print(prompt, end="", file=sys.stderr, flush=True)
        return input().strip()
    except EOFError:
        raise UserError(f"no value for {wanted.name}, so nothing was written") from None


def _masker(found: Import, variables: dict[str, str]) -> Masker:
    own = [(key[-1], as_text(v)) for launch in found.launches for key, v in launch.values.items()]
    return Masker({*variables.items(), *own})


def _print_json(found: Import, written: list[Path], mask: Masker) -> None:
    output.as_json(
        {
            "profiles": list(map(str, written)),
            "left_out": list(map(mask, found.left_out)),
            "unresolved": [asdict(u) | {"source": mask(u.source)} for u in found.unresolved],
        }
    )
