"""The profile that a command line names, with its settings applied."""

from argparse import Namespace

from engines.errors import UserError
from profiles.actions import gate
from profiles.core import profile
from profiles.document import sources, store
from tui_app.cli.arguments.shared import variables_of


def chosen_in(args: Namespace) -> profile.Profile:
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
        if sources.is_profile(path := store.find(reference)) or sources.is_script(path):
            raise
        raise UserError(
            f"{reference} is not a profile or a script: `moetui import` may make one of it"
        ) from None
