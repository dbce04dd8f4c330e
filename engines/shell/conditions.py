"""`test`, `[` and `[[`."""

import re
from collections.abc import Callable

from engines.shell import files, variables
from engines.shell.expanding import arithmetic, patterns, words
from engines.shell.shell import Shell, Status
from engines.shell.syntax import Literal, Word, bare_text
from engines.shell.unknowns import MARK, is_known

Truth = bool | str  # a mark if it is unknown
_NUMERIC = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
_BINARY = {"=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC}
_UNARY = re.compile(r"-[a-hknoprstuvwxzGLNOS]")


class _Malformed(Exception):
    """Bash complains, and goes on with a status of 2."""


def of_test(shell: Shell, arguments: list[str]) -> Status:
    return _Condition(shell, [(Literal(text),) for text in arguments], is_extended=False).status()


def of_brackets(shell: Shell, written: list[Word]) -> Status:
    return _Condition(shell, written, is_extended=True).status()


def as_status(truth: Truth) -> Status:
    return truth if isinstance(truth, str) else int(not truth)


def matches(shell: Shell, text: str, pattern: str) -> Truth:
    text, pattern = shell.assuming(text), shell.assuming(pattern)
    if is_known(pattern) and (regex := patterns.glob(pattern, text, shell.budget)):
        if is_known(text):
            return bool(regex.fullmatch(text))
        if "?" not in pattern and "[" not in pattern and regex.fullmatch(text):
            return True  # a `*` covers all that is unknown
    return shell.unknowns.derived(text, pattern)


class _Condition:
    def __init__(self, shell: Shell, written: list[Word], *, is_extended: bool) -> None:
        self.shell, self.is_extended = shell, is_extended
        self.left = written[::-1]
        self.is_live = True
        shell.budget.spend(1 + len(written) / 3)

    def status(self) -> Status:
        try:
            truth = self._joined(0) if self.left else False
            if self.left:
                raise _Malformed
        except _Malformed:
            if self.is_extended:
                raise self.shell.error(f"syntax error in {self.shell.source[:80]}") from None
            return 2
        return as_status(truth)

    def _peek(self, ahead: int = 0) -> str | None:
        return bare_text(self.left[-1 - ahead]) if ahead < len(self.left) else None

    def _joined(self, level: int) -> Truth:
        """Level 0 is "or", and level 1 is "and"."""
        if level == 2:
            with self.shell.budget.deeper():
                return self._single()
        deciding = level == 0
        truth, was_live = self._joined(level + 1), self.is_live
        while self._peek() == (("||", "&&") if self.is_extended else ("-o", "-a"))[level]:
            self.left.pop()
            self.is_live = was_live and truth is not deciding
            other = self._joined(level + 1)
            if truth is deciding or other is deciding:
                truth = deciding
            elif isinstance(truth, str) or isinstance(other, str):
                truth = self.shell.unknowns.derived(str(truth), str(other))
        self.is_live = was_live
        return truth

    def _single(self) -> Truth:
        if not self.left:
            raise _Malformed
        first = self._peek() or ""
        if len(self.left) > 2 and (operator := self._peek(1)) in _BINARY:
            a, _, b = (self.left.pop() for _ in range(3))
            return self.is_live and self._binary(a, str(operator), b)
        word = self.left.pop()
        if first == "!" and self.left:
            truth = self._joined(2)
            return truth if isinstance(truth, str) else not truth
        if first == "(" and self.left:
            truth = self._joined(0)
            if self._peek() != ")":
                raise _Malformed
            self.left.pop()
            return truth
        if self.left and _UNARY.fullmatch(first):
            operand = self.left.pop()
            return self.is_live and self._unary(first[1], self._text(operand))
        return self.is_live and self._unary("n", self._text(word))

    def _text(self, word: Word) -> str:
        return words.text(self.shell, word) if self.is_extended else bare_text(word) or ""

    def _unary(self, letter: str, text: str) -> Truth:
        shell = self.shell
        if letter in "zn":
            text = shell.assuming(text)
            is_the_jobs = any(unknown.variable for unknown in shell.unknowns.within(text))
            if text and not MARK.sub("", text) and not is_the_jobs:
                return shell.unknowns.derived(text)
            return bool(text) == (letter == "n")
        if letter == "v":
            name, _, subscript = text.removesuffix("]").partition("[")
            key = arithmetic.key_of(shell, name, subscript) if subscript else None
            return variables.element(shell, name, key) is not None
        if letter in "to" or not shell.assuming(text):
            return False
        path = shell.path(text)
        if path is None and not shell.unknowns.questions(text):
            return False  # named after a job that has yet to start
        return files.passes(shell, letter, path) if path else shell.unknowns.derived(text)

    def _binary(self, left: Word, operator: str, right: Word) -> Truth:
        shell = self.shell
        a = shell.assuming(self._text(left))
        if operator in ("=", "==", "!="):
            if self.is_extended:
                truth = matches(shell, a, words.pattern(shell, right))
            else:
                truth = matches(shell, a, patterns.escape(self._text(right)))
            return truth if isinstance(truth, str) else truth == (operator != "!=")
        b = shell.assuming(words.pattern(shell, right) if operator == "=~" else self._text(right))
        if operator == "=~":
            return self._search(a, b)
        if operator in _NUMERIC:
            return self._compare(a, arithmetic.OPERATIONS[_NUMERIC[operator]], b)
        if operator == "-ef" and (path := shell.path(a)) and is_known(b):
            return path == shell.path(b)
        if operator in "<>" and is_known(a, b):
            return a < b if operator == "<" else a > b
        return shell.unknowns.derived(a, b)

    def _compare(self, a: str, comparison: Callable[[int, int], int], b: str) -> Truth:
        if self.is_extended:
            a, b = (str(arithmetic.evaluate(self.shell, text)) for text in (a, b))
        if not is_known(a, b):
            return self.shell.unknowns.derived(a, b)
        if not all(re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text) for text in (a, b)):
            raise _Malformed
        return bool(comparison(int(a), int(b)))

    def _search(self, text: str, expression: str) -> Truth:
        shell = self.shell
        regex = patterns.regular(expression, text, shell.budget) if is_known(expression) else None
        match = regex.search(text) if regex else None
        if regex is None or not is_known(text if match is None else match[0]):
            unknown = shell.unknowns.derived(text, expression)
            variables.store(shell, "BASH_REMATCH", dict.fromkeys(range(10), unknown))
            return unknown
        groups = (match[0], *match.groups("")) if match else ()
        variables.store(shell, "BASH_REMATCH", dict(enumerate(groups)))
        return bool(match)
