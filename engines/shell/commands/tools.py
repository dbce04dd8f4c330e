"""Programs whose output follows from their input alone, worked out here instead of run."""

import os
import re
from collections.abc import Callable
from functools import partial
from getopt import GetoptError
from pathlib import Path

from engines.shell import files, variables
from engines.shell.commands import filters
from engines.shell.commands.builtins import absolute
from engines.shell.expanding import arithmetic
from engines.shell.shell import Shell, Status
from engines.shell.unknowns import is_known

_INTEGER = r"(?:-?[1-9][0-9]{0,17}|0)"
_EXPR_SIGNS = "+ - * / % ( ) < <= > >= != =".split()
_OF_LINES = ("wc", "head", "tail", "sort", "uniq", "xargs", "paste")
_PASS_VALUES_ON = (
    "envsubst",
    "yq",
    "tr",
    "xargs",
)  # an unknown path in a list of flags stays whole


class _Unknown(Exception):
    """Holds the texts that are to blame."""


def run(shell: Shell, name: str, arguments: list[str]) -> Status | None:
    """None if this is not such a program, or is used in a way that is not modelled."""
    read = partial(_read, shell, name=name)
    status = 0
    try:
        if name in _PATH_TOOLS:
            output = _PATH_TOOLS[name](shell, arguments) + "\n"
        elif name == "envsubst":
            output = _envsubst(shell, arguments)
        elif name == "yq" and is_known(*arguments[:-1]):
            from engines.shell.commands import yq  # its YAML parser is slow to import

            output = yq.run(shell, arguments, read)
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
        shell.write(mark := shell.unknowns.derived(*unknown.args))
        return mark
    except (ValueError, IndexError, GetoptError, re.error):
        return None
    shell.write(output)
    return status


def _read(shell: Shell, names: list[str], name: str = "") -> str:
    """The input of the tool of this name."""
    texts = []
    for file in names or ["-"]:
        text = shell.state.stdin if file == "-" else files.data_of(shell, file)
        if text is None:
            raise _Unknown(file, shell.unknowns.output)
        texts.append(text)
        shell.budget.spend(len(text) / 200)
    unknowns = shell.unknowns.within(*texts)
    are_lines = name in _OF_LINES and all(unknown.is_one_word for unknown in unknowns)
    is_beside = name in _PASS_VALUES_ON and not any(
        map(shell.unknowns.whole, map(str.strip, texts))
    )
    if unknowns and not (name == "cat" or are_lines or is_beside):
        raise _Unknown(*texts)
    if not names:
        shell.state.stdin = ""
    return "".join(texts)


def _envsubst(shell: Shell, arguments: list[str]) -> str:
    only = set(re.findall(r"\w+", "".join(arguments)))

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if arguments and name not in only:
            return match[0]
        variable = variables.get(shell, name)
        is_seen = {"x", "e"} & set(variable.attributes) or variables.is_the_jobs_own(name)
        return variable.text or "" if is_seen else ""

    return re.sub(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", value, _read(shell, [], "envsubst"))


def _repository(shell: Shell, arguments: list[str]) -> str:
    here = shell.path(".")
    if arguments != ["rev-parse", "--show-toplevel"] or here is None:
        raise ValueError(arguments)
    folders = (str(folder) for folder in (Path(here), *Path(here).parents))
    return [folder for folder in folders if files.exists(shell, f"{folder}/.git")][0]  # noqa: RUF015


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
    text = _read(shell, []).strip().removeprefix("scale=0;")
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
    "git": _repository,
    "readlink": _readlink,
    "realpath": _realpath,
}
_CALCULATORS: dict[str, Tool] = {"bc": _bc, "expr": _expr, "seq": _seq}
