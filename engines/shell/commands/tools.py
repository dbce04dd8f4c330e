"""Programs whose output follows from their input alone, worked out here instead of run."""

import os
import re
from collections.abc import Callable
from functools import partial
from getopt import GetoptError

from engines.shell import files
from engines.shell.commands import filters
from engines.shell.commands.builtins import absolute
from engines.shell.expanding import arithmetic
from engines.shell.holes import is_known
from engines.shell.shell import Shell, Status

_INTEGER = r"(?:-?[1-9][0-9]{0,17}|0)"
_EXPR_SIGNS = "+ - * / % ( ) < <= > >= != =".split()


class _Unknown(Exception):
    """Holds the texts that are to blame."""


def run(shell: Shell, name: str, arguments: list[str]) -> Status | None:
    """None if this is not such a program, or is used in a way that is not modelled."""
    read = partial(_read, shell, passes_holes=name == "cat")
    status = 0
    try:
        if name in _PATH_TOOLS:
            output = _PATH_TOOLS[name](shell, arguments) + "\n"
        elif name not in (*filters.FILTERS, *_CALCULATORS, "grep"):
            return None
        elif name != "cat" and not is_known(*arguments):
            raise _Unknown(*arguments)
        elif name == "grep":
            output, found = filters.grep(arguments, read, shell.budget)
            status = int(not found)
        elif name in _CALCULATORS:
            output = _CALCULATORS[name](shell, arguments)
            status = int(name == "expr" and output == "0\n")
        else:
            output = filters.FILTERS[name](arguments, read, shell.budget)
    except _Unknown as unknown:
        shell.write(mark := shell.holes.derived(*unknown.args))
        return mark
    except (ValueError, IndexError, GetoptError, re.error):
        return None
    shell.write(output)
    return status


def _read(shell: Shell, names: list[str], *, passes_holes: bool) -> str:
    texts = []
    for name in names or ["-"]:
        text = shell.state.stdin if name == "-" else files.text_of(shell, name)
        if text is None:
            raise _Unknown(name, shell.holes.output)
        texts.append(text)
        shell.budget.spend(len(text) / 200)
    if not passes_holes and not is_known(*texts):
        raise _Unknown(*texts)
    if not names:
        shell.state.stdin = ""
    return "".join(texts)


def _dirname(shell: Shell, arguments: list[str]) -> str:
    (path,) = (word for word in arguments if word != "--")
    head, slash, last = path.rstrip("/").rpartition("/")
    if not is_known(last):
        raise _Unknown(last)
    return head.rstrip("/") or ("/" if slash or path.startswith("/") else ".")


def _basename(shell: Shell, arguments: list[str]) -> str:
    options, (path, *suffix) = filters.parse_options(arguments, "s:")
    last = path.rstrip("/").rpartition("/")[2] or path[:1]
    if not is_known(last, *suffix):
        raise _Unknown(last, *suffix)
    return last.removesuffix(options.get("-s") or "".join(suffix)) or last


def _realpath(shell: Shell, arguments: list[str]) -> str:
    options, (name,) = filters.parse_options(arguments, "efms")
    path = absolute(shell, name)
    return os.path.realpath(path) if is_known(path) and "-s" not in options else path


def _readlink(shell: Shell, arguments: list[str]) -> str:
    if not arguments[0].startswith("-"):
        raise ValueError(arguments)
    return _realpath(shell, arguments)


def _expr(shell: Shell, arguments: list[str]) -> str:
    if not arguments or not all(a in _EXPR_SIGNS or re.fullmatch(_INTEGER, a) for a in arguments):
        raise ValueError(arguments)
    return f"{arithmetic.evaluate(shell, ' '.join('==' if a == '=' else a for a in arguments))}\n"


def _bc(shell: Shell, arguments: list[str]) -> str:
    """Only whole numbers, on which it agrees with bash."""
    text = _read(shell, [], passes_holes=False).strip().removeprefix("scale=0;")
    is_small = len("".join(re.findall("[0-9]", text))) <= 18
    if (
        arguments
        or not is_small
        or not re.fullmatch(rf"(?:[ ()]*+{_INTEGER}[ ()]*+(?:[-+*/%]|$))++", text)
    ):
        raise ValueError(text)
    return f"{arithmetic.evaluate(shell, text)}\n"


def _seq(shell: Shell, arguments: list[str]) -> str:
    count = next(
        (n for n, a in enumerate(reversed(arguments[-3:])) if not re.fullmatch(_INTEGER, a)), 3
    )
    options, rest = filters.parse_options(arguments[:-count] if count else arguments, "ws:")
    *bounds, last = map(int, arguments[len(arguments) - min(count, len(arguments)) :])
    if rest:
        raise ValueError(rest)
    first, step = (*bounds, 1, 1)[:2]
    numbers = range(first, last + (1 if step > 0 else -1), step)
    shell.budget.allow_words(len(numbers))
    shell.budget.spend(len(numbers) / 20)
    between, width = (
        options.get("-s", "\n"),
        max(len(str(first)), len(str(last))) * ("-w" in options),
    )
    shell.budget.allow_size(len(numbers) * len(between))
    return between.join(str(number).zfill(width) for number in numbers) + "\n" * bool(numbers)


Tool = Callable[[Shell, list[str]], str]
_PATH_TOOLS: dict[str, Tool] = {
    "basename": _basename,
    "dirname": _dirname,
    "readlink": _readlink,
    "realpath": _realpath,
}
_CALCULATORS: dict[str, Tool] = {"bc": _bc, "expr": _expr, "seq": _seq}
