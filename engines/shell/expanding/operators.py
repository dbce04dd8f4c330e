"""What `${name#pattern}` and its like do to a known value."""

import re
import shlex

from engines.shell.escapes import unescape
from engines.shell.expanding import patterns
from engines.shell.limits import Budget


def apply(operator: str, text: str, operands: list[str], budget: Budget) -> str | None:
    """None if the result cannot be worked out."""
    if operator == "@":
        return _transform(operands[0], text)
    from_the_end = operator in ("%", "%%", "/%")
    pattern = operands[0] or "?" * (operator[0] in "^,")
    regex = patterns.glob(
        pattern, text, budget, shortest=operator in ("#", "%"), backwards=from_the_end
    )
    if regex is None:
        return None
    if operator[0] in "^,":
        budget.spend(len(text) / 100)
        end = len(text) if len(operator) == 2 else 1
        change = str.upper if operator[0] == "^" else str.lower
        return "".join(change(c) if regex.fullmatch(c) else c for c in text[:end]) + text[end:]
    replacement = operands[1] if len(operands) > 1 else ""
    if operator in ("/", "//"):
        return _replace(regex, text, replacement, operator == "//", budget) if pattern else text
    if not (match := regex.match(text[::-1] if from_the_end else text)):
        return text
    if from_the_end:
        cut = len(text) - match.end()
        return text[:cut] + _filled(replacement, text[cut:])
    return _filled(replacement, match[0]) + text[match.end() :]


def _replace(
    regex: re.Pattern[str], text: str, replacement: str, everywhere: bool, budget: Budget
) -> str:
    if ".*" in regex.pattern:
        budget.spend(len(text) ** 2 / 50_000)  # each start may scan to the end
    pieces, done, length = [], 0, 0
    for match in regex.finditer(text):
        if match[0] or not text:
            pieces += [text[done : match.start()], _filled(replacement, match[0])]
            done, length = match.end(), length + len(pieces[-1])
            budget.spend(0.1)
            if length > len(text):
                budget.allow_length(length)
            if not everywhere:
                break
    return "".join(pieces) + text[done:]


def _filled(replacement: str, matched: str) -> str:
    """Since bash 5.2 an unquoted `&` stands for what matched."""
    return re.sub(r"\\(.)|&", lambda match: match[1] or matched, replacement, flags=re.DOTALL)


def _transform(letter: str, text: str) -> str | None:
    quoted = shlex.quote(text).replace("'\"'\"'", "'\\''")
    return {
        "Q": quoted if quoted.startswith("'") else f"'{quoted}'",
        "U": text.upper(),
        "u": text[:1].upper() + text[1:],
        "L": text.lower(),
        "E": unescape(text).partition("\0")[0],
    }.get(letter)


def window(length: int, offset: int, count: int | None) -> slice:
    """What `${name:offset:count}` takes."""
    start = offset + length if offset < 0 else offset
    if start < 0:
        return slice(0)
    return slice(start, count if count is None or count < 0 else start + count)
