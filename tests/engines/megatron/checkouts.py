"""Small stand-ins for Megatron checkouts: a release's flags, and a few of its checks."""

from pathlib import Path

from engines.megatron import releases

SCRIPT = """
from megatron.training import arguments

if __name__ == "__main__":
    arguments.validate_args(arguments.parse_args())
    open("trained", "w").close()
"""
_ARGUMENTS = """
import argparse

def parse_args():
    group = argparse.ArgumentParser(allow_abbrev=False)
{flags}
    return group.parse_args()

def validate_args(args):
    {checks}
    return args
"""


def _declaration(flag, choices):
    if flag.value_type is bool:
        return f"group.add_argument('--{flag.name}', action='store_true')"
    options = f"type={flag.value_type.__name__}" + ", nargs='*'" * flag.many
    options += f", choices={[*flag.choices, *choices]}" * bool(
        flag.choices and flag.value_type is str
    )
    return f"group.add_argument('--{flag.name}', {options})"


def write(folder, name="0.14", *, more=(), choices=None, checks="pass", early=""):
    release, root = releases.named(name), Path(folder).absolute()
    flags = [_declaration(release.flag(f), (choices or {}).get(f, [])) for f in release.lines]
    lines = "\n".join(f"    {line}" for line in [*flags, *more])
    files = {
        "pretrain_gpt.py": SCRIPT,
        "megatron/core/__init__.py": "",
        "megatron/__init__.py": "",
        "megatron/training/__init__.py": "",
        "megatron/training/arguments.py": _ARGUMENTS.format(flags=lines, checks=checks),
        "megatron/core/package_info.py": (
            f"MAJOR = 0\nMINOR = {release.version[1]}\nPATCH = 1\nPRE_RELEASE = '{early}'\n"
        ),
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root
