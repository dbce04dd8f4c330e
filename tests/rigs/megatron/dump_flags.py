"""Prints a file of engines/megatron/versions/, from the Megatron that is on the path.

PYTHONPATH=Megatron-LM python dump_flags.py > engines/megatron/versions/0.14.tsv
"""

import argparse
import contextlib
import sys
from pathlib import Path
from unittest.mock import patch

import pretend

sys.path.insert(0, str(Path(__file__).parents[3]))
from engines.megatron.source import checks

with contextlib.redirect_stdout(sys.stderr):
    from megatron.training import arguments


def parser():
    """Early releases build it inside parse_args."""
    found = []

    def stop(self):
        found.append(self)
        raise pretend.Reached

    with patch.object(argparse.ArgumentParser, "parse_args", stop):
        pretend.until_compute(arguments.parse_args)
    return found[0]


def spelled(values):
    values = values if isinstance(values, list | tuple | set | range) else [values]
    words = (str(getattr(value, "name", value)) for value in values if value is not None)
    return " ".join(" ".join(words).split())


actions = {
    option.removeprefix("--"): action
    for action in parser()._actions
    for option in action.option_strings
    if action.dest != "help"
}
for name, action in sorted(actions.items()):
    kind = action.type.__name__ if action.type in (int, float) else "str"
    count = "1" if action.nargs is None else action.nargs
    dest = "" if action.dest == name.replace("-", "_") else action.dest
    fields = [
        name,
        count,
        kind * bool(count),
        spelled(action.default),
        spelled(action.choices),
        dest,
    ]
    print("\t".join(map(str, fields)).rstrip())
for digest, names in sorted(checks.of_checkout(Path(arguments.__file__).parents[2]).items()):
    print(f"!{digest}\t{' '.join(sorted(names))}")
