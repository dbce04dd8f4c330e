"""`read`, `mapfile` and `getopts`."""

import getopt
import re

from engines.shell import variables
from engines.shell.commands.assigning import assign_text
from engines.shell.expanding import words
from engines.shell.shell import Shell, Status
from engines.shell.unknowns import UNASKED, is_known


def _options(shell: Shell, arguments: list[str], letters: str) -> tuple[dict[str, str], list[str]]:
    try:
        options, names = getopt.getopt(arguments, letters)
    except getopt.GetoptError as error:
        raise shell.error(f"cannot follow {shell.source[:80]}: {error}") from None
    return dict(options), names


def read(shell: Shell, arguments: list[str]) -> Status:
    options, names = _options(shell, arguments, "ersa:d:i:n:N:p:t:u:")
    names = names or ["REPLY"]
    stdin = shell.state.stdin
    if stdin is None or {"-n", "-N", "-u"} & options.keys():
        stdin = shell.unknowns.output
    line, ending, shell.state.stdin = stdin.partition(options.get("-d", "\n")[:1] or "\0")
    shell.budget.copied(len(stdin) // 50)
    if "-r" not in options:
        line = re.sub(r"\\(.)", r"\1", line)
    if shell.unknowns.whole(line) and shell.unknowns.questions(
        line
    ):  # it may be any number of words
        shell.state.stdin = line
        if "-a" in options:
            _store_unknown(shell, options["-a"], line)
        for name in names:
            assign_text(shell, name, shell.unknowns.derived(line))
        return shell.unknowns.derived(line)
    ifs = words.separators(shell)
    between = words.separator(ifs)
    if names != ["REPLY"] or "-a" in options:
        line = line.strip("".join(c for c in ifs if c in " \t\n"))
    if "-a" in options:
        items = between.split(line)[::2]
        shell.budget.spend(len(items) / 10)
        variables.store(shell, options["-a"], dict(enumerate(items if items[-1] else items[:-1])))
    else:
        items = between.split(line, len(names) - 1)[::2] if names[1:] else [line]
        if (last := between.split(items[-1])[::2])[1:] == [""]:
            items[-1] = last[0]  # a separator after the last field only ends it
        for name, item in zip(names, items + [""] * len(names), strict=False):
            assign_text(shell, name, item)
    return int(not ending)


def mapfile(shell: Shell, arguments: list[str]) -> Status:
    options, names = _options(shell, arguments, "td:")
    name, end = (*names, "MAPFILE")[0], options.get("-d", "\n")[:1] or "\0"
    stdin = shell.unknowns.output if shell.state.stdin is None else shell.state.stdin
    shell.state.stdin = ""
    if UNASKED in shell.unknowns.questions(stdin) or shell.unknowns.whole(stdin):
        _store_unknown(shell, name, stdin)
        return 0
    *whole, last = stdin.split(end)
    shell.budget.spend(len(whole) / 10)
    lines = [line if "-t" in options else line + end for line in whole] + [last] * bool(last)
    variables.store(shell, name, dict(enumerate(lines)))
    return 0


def _store_unknown(shell: Shell, name: str, text: str) -> None:
    value = variables.named(shell, name, shell.unknowns.derived(text))
    variables.store(shell, name, dict(enumerate(value.split())))
    scope = shell.state.scope_of(name)
    scope[name] = scope[name]._replace(attributes=scope[name].attributes + "?")


def getopts(shell: Shell, arguments: list[str]) -> Status:
    if len(arguments) < 2:
        return 2
    letters, name, *given = arguments
    given = given or list(shell.state.arguments)
    position = variables.get(shell, "OPTIND").text or "1"
    index = max(int(position[:9]), 1) if position.isdecimal() else 1
    word = shell.assuming(given[index - 1]) if index <= len(given) else ""
    if not is_known(word, position):
        variables.assign(shell, name, unknown := shell.unknowns.derived(word, position))
        variables.assign(shell, "OPTARG", unknown)
        return unknown
    if word in ("-", "--") or not word.startswith("-"):
        variables.assign(shell, "OPTIND", str(index + (word == "--")))
        variables.assign(shell, name, "?")
        return 1
    at = min(shell.option_letter, len(word) - 1)
    letter, rest, value = word[at], word[at + 1 :], ""
    if letter == ":" or letter not in letters:
        letter, value = "?", letter
    elif f"{letter}:" in letters:
        if rest or index < len(given):
            value, index, rest = rest or given[index], index + (not rest), ""
        else:
            letter, value = ":" if letters[0] == ":" else "?", letter
    shell.option_letter = at + 1 if rest else 1
    variables.assign(shell, "OPTIND", str(index + (not rest)))
    variables.assign(shell, "OPTARG", value)
    variables.assign(shell, name, letter)
    return 0
