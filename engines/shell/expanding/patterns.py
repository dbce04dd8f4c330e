"""Glob patterns and regular expressions. In a pattern, what was quoted has a backslash."""

import re
import warnings
from functools import lru_cache

from engines.shell.limits import Budget

_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r\f\v",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
    "print": " -~",
}
_CLASS = re.compile(r"\[:(\w+):\]")
_ELEMENT = re.compile(
    r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]]){0,99}+\]|[?*+@!]\([^()]*\)|\*+(?!\()|.", re.DOTALL
)
_REPEATED_CHOICE = re.compile(r"[*+}|?][^)]*\)+[*+{]")
_ANY = ".*"
_TRIES_PER_STEP = 5000
_MOST_TRIES = 10**8


def escape(text: str) -> str:
    return re.sub(r"([^\w\s/\x80-\U0010ffff])", r"\\\1", text)


def unescape(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL)


def with_classes(text: str) -> str:
    return _CLASS.sub(lambda match: _CLASSES.get(match[1], ""), text)


def glob(
    pattern: str, text: str, budget: Budget, *, shortest: bool = False, backwards: bool = False
) -> re.Pattern[str] | None:
    """None if matching `text` could take too long."""
    budget.spend(len(pattern) / 20 + len(pattern) * len(text) / _TRIES_PER_STEP / 10)
    regex = _translate(pattern, shortest, backwards)
    if re.search(r"[?*+@!]\(", pattern):
        return regular(regex, text, budget)
    return _compile(regex) or re.compile(re.escape(unescape(pattern)))


def regular(regex: str, text: str, budget: Budget) -> re.Pattern[str] | None:
    """None if it is malformed, or if backtracking over `text` could take too long."""
    repeats = len(re.findall(r"(?<!\\)[*+{]", regex))
    choices = len(re.findall(r"(?<![\\(])\?|\)\(", regex))
    tries = (len(text) + 1) ** min(max(repeats, 1), 30) * 2 ** min(choices, 30)
    if len(regex) > 1000 or _REPEATED_CHOICE.search(regex):
        tries *= 2 ** min(len(text), 30)
    if tries > _MOST_TRIES:
        return None
    budget.spend(1 + tries / _TRIES_PER_STEP / 10)
    return _compile(with_classes(regex))


def from_basic(regex: str) -> str:
    """In the basic expressions of sed and grep, these characters need a backslash to be special."""
    return re.sub(r"\\?[(){}|+?]", lambda m: m[0][1:] or f"\\{m[0]}", regex)


@lru_cache(maxsize=256)
def _compile(regex: str) -> re.Pattern[str] | None:
    with warnings.catch_warnings(action="ignore"):  # of sets such as `[[]`, which are fine
        try:
            return re.compile(regex, re.DOTALL)
        except (re.error, OverflowError):
            return None


@lru_cache(maxsize=256)
def _translate(pattern: str, shortest: bool, backwards: bool) -> str:
    elements = list(map(_element, _ELEMENT.findall(pattern)))
    runs: list[list[str]] = [[]]
    for element in reversed(elements) if backwards else elements:
        if element == _ANY:
            runs.append([])
        else:
            runs[-1].append(element)
    first, *others = map("".join, runs)
    if not others:
        return first
    # The earliest place for each run in the middle is always good, so nothing backtracks.
    middle = "".join(f"(?>.*?{run})" for run in others[:-1])
    return first + middle + (".*?" if shortest else _ANY) + others[-1]


def _element(element: str) -> str:
    if len(element) > 2 and element[1] == "(" and element[0] in "?*+@!":
        choices = "|".join(_translate(c, False, False) for c in element[2:-1].split("|"))
        if element[0] == "!":
            return rf"(?!(?:{choices})\Z).*"
        return f"(?:{choices}){element[0].strip('@')}"
    if len(element) > 2 and element[0] == "[":
        return with_classes("[^" + element[2:] if element[1] == "!" else element)
    if element[0] in "*?":
        return _ANY if element[0] == "*" else "."
    return re.escape(element[-1])
