"""Prints the dump of arguments that Megatron makes of each launch, or null if it refuses one.

stdin: JSON lines {world_size, args}. With --table it prints engines/megatron/destinations-0.21.tsv.
"""

import argparse
import contextlib
import io
import json
import sys

import oracle
import pretend


def table():
    parser = oracle.arguments.add_megatron_arguments(argparse.ArgumentParser(add_help=False))
    defaults = vars(parser.parse_args([]))
    for action in sorted(parser._actions, key=lambda action: action.dest):
        flag = action.option_strings[0].removeprefix("--")
        if isinstance(action, argparse.BooleanOptionalAction):
            settings = {flag: True, f"no-{flag}": False}
        else:
            settings = {flag: action.const if action.nargs == 0 else ""}
        for name, value in settings.items():
            print(action.dest, name, value, defaults.get(action.dest), sep="\t")


def dump(case):
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), oracle.start(case["world_size"], case["args"]):
            pass
    except (Exception, SystemExit):
        return None
    return printed.getvalue()


if "--table" in sys.argv:
    table()
else:
    oracle.pretend_cluster()
    for line in sys.stdin:
        with pretend.CudaToMeta():
            print(json.dumps(dump(json.loads(line))))
