"""`echo` and `printf`."""

import re
import shlex

from engines.shell.commands.assigning import assign_text
from engines.shell.escapes import unescape
from engines.shell.shell import Shell, Status
from engines.shell.unknowns import MARK, is_known

_DIRECTIVE = re.compile(r"%([-+ #0']*)(\*|[0-9]{0,9})(?:\.(\*|[0-9]{0,9}))?l*(\(.*?\)T|.?)")


def echo(shell: Shell, arguments: list[str]) -> Status:
    count = next(
        (n for n, a in enumerate(arguments) if not re.fullmatch("-[neE]+", a)), len(arguments)
    )
    letters, text = "".join(arguments[:count]), " ".join(arguments[count:])
    if letters.rfind("e") > letters.rfind("E"):
        text = unescape(text, as_echo=True)
    shell.write(text + "\n" * ("n" not in letters))
    return 0


def printf(shell: Shell, arguments: list[str]) -> Status:
    target = arguments[1] if len(arguments) > 2 and arguments[0] == "-v" else None
    arguments = arguments[2 if target else 0 :]
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    if not arguments:
        return 2
    text = formatted(shell, arguments[0], arguments[1:])
    if target:
        assign_text(shell, target, text.partition("\0")[0])
    else:
        shell.write(text)
    return 0


def formatted(shell: Shell, template: str, arguments: list[str]) -> str:
    """The template is used again for as long as there are arguments."""
    left, pieces, length = arguments[::-1], [], 0
    while True:
        before, done = len(left), 0
        for match in _DIRECTIVE.finditer(template):
            pieces += [unescape(template[done : match.start()]), _directive(shell, match, left)]
            done, length = match.end(), length + len(pieces[-1]) + len(pieces[-2])
            shell.budget.spend(0.3)
            shell.budget.allow_size(length)
        pieces.append(unescape(template[done:]))
        shell.budget.allow_size(length := length + len(pieces[-1]))
        if len(left) in (0, before):
            return "".join(pieces)


def _directive(shell: Shell, match: re.Match[str], left: list[str]) -> str:
    flags, width, precision, kind = match.groups()
    if kind == "%":
        return "%"
    width, precision = (
        (left.pop() if left else "0") if n == "*" else n for n in (width, precision)
    )
    text = left.pop() if left else ""
    if not is_known(text):
        if kind == "q":
            return "".join(f'"{c}"' if MARK.fullmatch(c) else _quoted(c) for c in _chunks(text))
        is_as_it_is = kind in "sd" and not width and precision is None
        return text if is_as_it_is else shell.unknowns.derived(text)
    try:
        shell.budget.allow_size(abs(int(width or 0)) + int(precision or 0))
        form = "%" + flags.replace("'", "") + width + ("" if precision is None else f".{precision}")
        if kind in ("s", "b", "q", "c"):
            shown = {"b": unescape(text, as_echo=True), "q": _quoted(text), "c": text[:1]}
            return f"{form}s" % shown.get(kind, text)
        if kind and kind in "diuxXo":
            is_octal = re.fullmatch("-?0[0-9]+", text)
            number = (
                ord(text[1]) if re.match("['\"].", text) else int(text or "0", 8 if is_octal else 0)
            )
            return (form + kind) % number
        if kind and kind in "eEfFgG":
            return (form + kind) % float(text or 0)
    except ValueError:
        pass
    return shell.unknowns.output


def _chunks(text: str) -> list[str]:
    return [chunk for chunk in re.split(f"({MARK.pattern})", text) if chunk]


def _quoted(text: str) -> str:
    if not text or not text.isprintable():
        return shlex.quote(text)
    return re.sub(r"""[ !"$&'()*,;<>?\[\\\]^`{|}]|^[#~]""", r"\\\g<0>", text)
