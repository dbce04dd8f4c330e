"""`moetui export` and `moetui diff`."""

import sys
from argparse import Namespace

from profiles.actions import restarts
from profiles.core.profile import Profile
from tui_app.cli import output
from tui_app.cli.choosing import chosen_in


def _model_list(chosen: Profile) -> str:
    from profiles.kinds.vllm import listing

    text, left_out = listing.export(chosen)
    for note in left_out:
        output.complain(note)
    return text


def export(args: Namespace) -> int:
    chosen = chosen_in(args)
    if chosen.spec().guard.acts:
        output.complain("an exported script runs without the guard")
    return _print_script(chosen, _model_list(chosen) if args.models else restarts.exported(chosen))


def diff(args: Namespace) -> int:
    from profiles.kinds.script import writing

    chosen = chosen_in(args)
    if not args.write:
        return _print_script(chosen, writing.diff(chosen.spec()))
    written = writing.write_back(chosen.spec())
    output.say("\n".join(f"wrote {path}" for path in written) or "there are no edits to write")
    return output.FINE


def _print_script(chosen: Profile, script: str) -> int:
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
