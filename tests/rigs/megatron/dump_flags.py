"""Prints every flag of Megatron's own parser as JSON.

With --table it prints engines/megatron/flags/all-0.21.txt instead.
"""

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
        "default": getattr(action.default, "name", action.default),
        "choices": [getattr(choice, "name", choice) for choice in action.choices or []],
    }
    for action in add_megatron_arguments(argparse.ArgumentParser(add_help=False))._actions
    for option in action.option_strings
}
if "--table" in sys.argv:
    for name, flag in sorted(flags.items()):
        kind = flag["type"] if flag["type"] in ("int", "float") else "str"
        count = "1" if flag["nargs"] is None else flag["nargs"]
        print(name, *([count, kind, *flag["choices"]] if count else []))
else:
    json.dump(flags, sys.stdout, default=str)
