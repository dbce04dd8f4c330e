"""Backslash escapes, as in `$'...'`, `echo -e` and `printf`."""

import re

_ESCAPE = r"\\(?:u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[abeEfnrtv\\%s])|(?:\\x[0-9a-fA-F]{1,2}|\\%s)+"
_IN_STRINGS = re.compile(_ESCAPE % ("'\"?", "[0-7]{1,3}"))
_IN_ECHO = re.compile(_ESCAPE % ("", "0[0-7]{0,3}"))
_LETTERS = dict(zip("abeEfnrtv", "\a\b\x1b\x1b\f\n\r\t\v", strict=True))


def unescape(text: str, *, as_echo: bool = False) -> str:
    return (_IN_ECHO if as_echo else _IN_STRINGS).sub(_meaning, text)


def _meaning(match: re.Match[str]) -> str:
    kind = match[0][1]
    if kind in "uU":
        code = int(match[0][2:], 16)
        return chr(code) if code < 0xD800 or 0xDFFF < code <= 0x10FFFF else "\ufffd"
    if kind in "x01234567":
        numbers = match[0].split("\\")[1:]
        codes = (int(n[1:], 16) if n[0] == "x" else int(n, 8) & 0xFF for n in numbers)
        return bytes(codes).decode(errors="replace")
    return _LETTERS.get(kind, kind)
