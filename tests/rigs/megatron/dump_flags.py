"""Prints every flag of Megatron's own parser as JSON."""

import argparse
import contextlib
import json
import sys

with contextlib.redirect_stdout(sys.stderr):
    from megatron.training.arguments import add_megatron_arguments

flags = {
    option.removeprefix("--"): {
        "type": getattr(action.type, "__name__", None),
        "nargs": action.nargs,
        "default": action.default,
        "choices": list(action.choices or []),
    }
    for action in add_megatron_arguments(argparse.ArgumentParser())._actions
    for option in action.option_strings
}
json.dump(flags, sys.stdout, default=str)
