"""Text tools that work on lines. Each takes its arguments and input, and returns its output.

A form that is not modelled raises ValueError, and so leaves the output unknown.
"""

import re
from collections.abc import Callable
from getopt import gnu_getopt
from itertools import groupby

from engines.shell.escapes import unescape
from engines.shell.expanding import patterns
from engines.shell.limits import Budget

Read = Callable[[list[str]], str]  # the named files, or standard input if there are none
Filter = Callable[[list[str], Read, Budget], str]
_SUBSTITUTE = re.compile(r"\s*s(.)((?:\\.|(?!\1).)*+)\1((?:\\.|(?!\1).)*+)\1(g?)\s*;?")
_PRINT_A_FIELD = (
    r"\s*(?:/(?P<word>[\w=: -]+)/)?\s*\{\s*print\s+(?P<field>\$[1-9][0-9]?|\$?NF)[\s;]*\}\s*"
)


def parse_options(arguments: list[str], letters: str) -> tuple[dict[str, str], list[str]]:
    options, rest = gnu_getopt(arguments, letters)
    return dict(options), rest


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _joined(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _regex(expression: str, text: str, budget: Budget, *, is_extended: bool) -> re.Pattern[str]:
    written = expression if is_extended else patterns.from_basic(expression)
    regexes = [patterns.regular(written, line, budget) for line in _lines(text) or [""]]
    if regexes[0] is None or None in regexes or re.search(r"\\[<>d]", written):
        raise ValueError(expression)
    return regexes[0]


def _cat(arguments: list[str], read: Read, budget: Budget) -> str:
    return read(parse_options(arguments, "")[1])


def _end(arguments: list[str], read: Read, *, is_head: bool) -> str:
    options, names = parse_options([re.sub(r"^-(?=\d)", "-n", a) for a in arguments], "n:")
    lines, count = _lines(read(names)), options.get("-n", "10")
    if is_head:
        return _joined(lines[: int(count)])
    start = int(count) - 1 if count.startswith("+") else len(lines) - abs(int(count))
    return _joined(lines[max(start, 0) :])


def _wc(arguments: list[str], read: Read, budget: Budget) -> str:
    options, names = parse_options(arguments, "lwcm")
    (option,), text = options, read(names)
    counts = {"-l": text.count("\n"), "-w": len(text.split()), "-m": len(text)}
    return " ".join([str(counts.get(option, len(text.encode(errors="replace")))), *names]) + "\n"


def _characters(written: str, budget: Budget) -> str:
    def span(match: re.Match[str]) -> str:
        budget.spend(abs(ord(match[2]) - ord(match[1])) / 20)
        return "".join(map(chr, range(ord(match[1]), min(ord(match[2]) + 1, 0xD800))))

    return re.sub(r"(.)-(.)", span, unescape(patterns.with_classes(written)))


def _tr(arguments: list[str], read: Read, budget: Budget) -> str:
    options, sets = parse_options(arguments, "dsc")
    first, *others = (_characters(each, budget) for each in sets)
    text = read([])
    if "-d" in options:
        chosen = set(first)
        text = "".join(c for c in text if (c in chosen) == ("-c" in options))
    elif "-c" in options or others == [""]:
        raise ValueError(options)
    elif others:
        text = text.translate(
            str.maketrans(first, others[0].ljust(len(first), others[0][-1])[: len(first)])
        )
    if "-s" in options:
        squeezed = set(others[0] if others else first)
        text = "".join(c if c in squeezed else "".join(run) for c, run in groupby(text))
    return text


def _cut(arguments: list[str], read: Read, budget: Budget) -> str:
    options, names = parse_options(arguments, "d:f:c:")
    spans = []
    for span in (options.get("-f") or options.get("-c", "")).split(","):
        low, dash, high = span.partition("-")
        spans.append(range(int(low or 1), int(high or (10**9 if dash else low)) + 1))
    between = options.get("-d", "\t") if "-f" in options else ""
    lines = []
    for line in _lines(read(names)):
        items = line.split(between) if between else list(line)
        budget.copied(10 * len(items) * len(spans))
        chosen = [item for n, item in enumerate(items, 1) if any(n in span for span in spans)]
        lines.append(between.join(chosen) if between in line else line)
    return _joined(lines)


def _sort(arguments: list[str], read: Read, budget: Budget) -> str:
    options, names = parse_options(arguments, "nru")
    lines = _lines(read(names))
    lines = sorted(set(lines) if "-u" in options else lines)
    lines.sort(key=float if "-n" in options else str)
    return _joined(lines[:: -1 if "-r" in options else 1])


def _uniq(arguments: list[str], read: Read, budget: Budget) -> str:
    return _joined([line for line, _ in groupby(_lines(_cat(arguments, read, budget)))])


def _rev(arguments: list[str], read: Read, budget: Budget) -> str:
    return _joined([line[::-1] for line in _lines(_cat(arguments, read, budget))])


def _paste(arguments: list[str], read: Read, budget: Budget) -> str:
    options, names = parse_options(arguments, "sd:")
    if "-s" not in options or len(between := options.get("-d", "\t")) != 1:
        raise ValueError(options)
    return between.join(_lines(read(names))) + "\n"


def _xargs(arguments: list[str], read: Read, budget: Budget) -> str:
    if arguments not in ([], ["echo"]) or re.search(r"""['"\\]""", text := read([])):
        raise ValueError(arguments)
    return " ".join(text.split()) + "\n"


def _sed(arguments: list[str], read: Read, budget: Budget) -> str:
    if arguments[:1] == ["-n"] and (span := re.fullmatch(r"(\d+)(?:,(\d+))?p", arguments[1])):
        return _joined(_lines(read(arguments[2:]))[int(span[1]) - 1 : int(span[2] or span[1])])
    pairs, names = gnu_getopt(arguments, "Ere:")
    program = ";".join(value for option, value in pairs if option == "-e") or names.pop(0)
    text, at = read(names), 0
    while at < len(program):
        if not (command := _SUBSTITUTE.match(program, at)):
            raise ValueError(program)
        regex = _regex(command[2], text, budget, is_extended=any(o != "-e" for o, _ in pairs))
        template = re.sub(r"\\([^\w\\])|\\.|&", _in_template, command[3])
        budget.allow_size(len(text) * len(template) // 8)
        count, at = int(not command[4]), command.end()
        lines = [regex.sub(template, line, count=count) for line in _lines(text)]
        budget.allow_length(len(text := "\n".join(lines) + "\n" * text.endswith("\n")))
    return text


def _in_template(match: re.Match[str]) -> str:
    return r"\g<0>" if match[0] == "&" else match[1] or match[0]


def grep(arguments: list[str], read: Read, budget: Budget) -> tuple[str, bool]:
    """The output, and whether any line was chosen."""
    options, names = parse_options(arguments, "EFcioqvwxe:")
    expression = options["-e"] if "-e" in options else names.pop(0)
    text = read(names)
    if "-F" in options:
        expression = re.escape(expression)
    written = _regex(expression, text, budget, is_extended=bool({"-E", "-F"} & options.keys()))
    form = "^(?:{})$" if "-x" in options else r"(?<!\w)(?:{})(?!\w)" if "-w" in options else "{}"
    regex = re.compile(form.format(written.pattern), re.IGNORECASE if "-i" in options else 0)
    lines = [line for line in _lines(text) if bool(regex.search(line)) != ("-v" in options)]
    if "-c" in options or "-q" in options:
        return f"{len(lines)}\n" * ("-q" not in options), bool(lines)
    if "-o" in options:
        return _joined([m[0] for line in lines for m in regex.finditer(line) if m[0]]), bool(lines)
    return _joined(lines), bool(lines)


def _awk(arguments: list[str], read: Read, budget: Budget) -> str:
    """Only programs that print one field, or the number of fields, of the lines with a word."""
    options, (program, *names) = parse_options(arguments, "F:")
    match = re.fullmatch(_PRINT_A_FIELD, program)
    if not match or len(between := options.get("-F", " ")) != 1:
        raise ValueError(program)
    lines = []
    for line in _lines(read(names)):
        if (match["word"] or "") not in line:
            continue
        items = line.split(between.strip() or None) if line else []
        if match["field"] == "NF":
            lines.append(str(len(items)))
        else:
            number = len(items) if match["field"] == "$NF" else int(match["field"][1:])
            lines.append("".join(items[number - 1 : number]))
    return _joined(lines)


FILTERS: dict[str, Filter] = {
    "awk": _awk,
    "cat": _cat,
    "cut": _cut,
    "head": lambda arguments, read, _: _end(arguments, read, is_head=True),
    "paste": _paste,
    "rev": _rev,
    "sed": _sed,
    "sort": _sort,
    "tail": lambda arguments, read, _: _end(arguments, read, is_head=False),
    "tr": _tr,
    "uniq": _uniq,
    "wc": _wc,
    "xargs": _xargs,
}
