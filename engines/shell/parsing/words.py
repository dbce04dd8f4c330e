"""Scans words: quotes, escapes and everything that starts with `$`."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import NamedTuple, Self

from engines.shell.escapes import unescape
from engines.shell.limits import Budget, ScriptError
from engines.shell.syntax import (
    Arithmetic,
    Literal,
    Node,
    Parameter,
    Part,
    Quoted,
    Region,
    Substitution,
    Word,
)

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
WORD_ENDS = " \t\n;&|<>()"
_PLAIN = re.compile(r"""[^\\'"$`\s;&|<>(){}\[\]/:]+|.""", re.DOTALL)
_BARE_PARAMETER = re.compile(rf"{NAME}|[0-9@*#?$!-]")
_BRACED_PARAMETER = re.compile(rf"([#!](?=[\w@*])|!(?=#))?({NAME}|[0-9]+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]|")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ANSI_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)


class Origin(NamedTuple):
    file: str
    line: int = 1
    has_own_lines: bool = True  # text made for `eval` has only the line of the `eval`
    path: str = ""  # if the text is that of a whole file


class WordScanner(ABC):
    def __init__(self, text: str, origin: Origin, budget: Budget) -> None:
        self.text, self.origin, self.budget = text, origin, budget
        self.at = 0
        self.regions: list[Region] = []
        self._line_ends = [match.start() for match in re.finditer("\n", text)]

    @abstractmethod
    def commands(self, *, opened_at: int | None = None) -> Node:
        """All the commands from here on, or those up to the `)` that closes `opened_at`."""

    def line(self, at: int) -> int:
        return self.origin.line + self.origin.has_own_lines * bisect_left(self._line_ends, at)

    def where(self, at: int) -> str:
        return f"{self.origin.file}:{self.line(at)}"

    def error(self, cause: str, at: int | None = None) -> ScriptError:
        return ScriptError(self.where(self.at if at is None else at), f"syntax error: {cause}")

    def inner(self, text: str, at: int) -> Self:
        return type(self)(text, self.origin._replace(line=self.line(at), path=""), self.budget)

    def mark(self, start: int, opener: str) -> None:
        self.regions.append(Region(start, self.at, opener))

    def sees(self, *texts: str) -> bool:
        return self.text.startswith(texts, self.at)

    def skip(self, text: str) -> bool:
        found = self.sees(text)
        self.at += len(text) * found
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def close(self, closer: str, opened_at: int) -> None:
        if not self.skip(closer):
            raise self.error(f"the closing {closer} is missing", opened_at)

    def word(self) -> Word:
        start = self.at
        if self.skip("<(") or self.skip(">("):
            return (self._substitution(start)._replace(as_file=True),)
        word = self.parts(WORD_ENDS)
        while word and self.sees("(") and self.text[self.at - 1] in "?*+@!":  # as in `@(a|b)`
            self.at += 1
            word += (Literal("("), *self.parts(")", nest="()"), Literal(")"))
            self.close(")", start)
            word += self.parts(WORD_ENDS)
        return word

    def parts(self, ends: str, *, escapes: str | None = None, nest: str = "") -> Word:
        """Up to one of `ends`. With `escapes`, as in double quotes, only those can be escaped."""
        parts: list[Part] = []
        plain: list[str] = []
        depth, quoted = 0, escapes is not None
        while self.at < len(self.text):
            self.budget.spend(0.15)
            character = self.text[self.at]
            if character in ends and not depth:
                break
            if self.skip("\\\n"):
                continue
            if (part := self._special(character, escapes)) is None:
                depth += (character == nest[:1]) - (character == nest[1:])
                plain += [match[0]] if (match := self.take(_PLAIN)) else []
                continue
            parts += [Literal("".join(plain), quoted), part] if plain else [part]
            plain = []
        self.budget.spend((1 + len(parts)) / 4)
        return (*parts, Literal("".join(plain), quoted)) if plain else tuple(parts)

    def arithmetic(self) -> Word | None:
        """The inside of `((...))`, unless those turn out to be two separate parentheses."""
        start = self.at
        if self.skip("(("):
            with self.budget.deeper():
                expression = self.parts(")", escapes='$`"\\', nest="()")
            if self.skip("))"):
                return expression
        self.budget.allow_length(self.at - start)
        self.at = start
        return None

    def subscript(self) -> Word | None:
        start = self.at
        if not self.skip("["):
            return None
        subscript = self.parts("]", nest="[]")
        self.close("]", start)
        return subscript

    def _special(self, character: str, escapes: str | None) -> Part | None:
        start = self.at
        if character == "\\":
            following = self.text[start + 1 : start + 2]
            if following and (escapes is None or following in escapes):
                self.at += 2
                return Literal(following, quoted=True)
        elif character == "'" and escapes is None:
            text = self._enclosed(_SINGLE_QUOTED)
            self.mark(start + 1, "'")
            return Literal(text, quoted=True)
        elif character == '"' and (escapes is None or '"' in escapes):
            self.at += 1
            parts = self.parts('"', escapes='$`"\\')
            self.close('"', start)
            self.mark(start + 1, '"')
            return Quoted(parts)
        elif character == "`":
            escaped = re.escape(escapes or "$`\\")
            body = re.sub(rf"\\([{escaped}])", r"\1", self._enclosed(_BACKQUOTED))
            with self.budget.deeper():
                return Substitution(self.inner(body, start).commands(), self.text[start : self.at])
        elif character == "$":
            return self._dollar(quoted=escapes is not None)
        return None

    def _enclosed(self, pattern: re.Pattern[str]) -> str:
        if match := self.take(pattern):
            return match[1]
        raise self.error(f"the closing {self.text[self.at]} is missing")

    def _dollar(self, *, quoted: bool) -> Part | None:
        start = self.at
        self.at += 1
        if match := self.take(_BARE_PARAMETER):
            return Parameter(match[0], f"${match[0]}")
        self.budget.where = self.where(start)
        if not quoted and self.sees("'"):
            text = unescape(self._enclosed(_ANSI_QUOTED))
            self.mark(start + 2, "$'")
            return Literal(text.partition("\0")[0], quoted=True)
        if not quoted and self.sees('"'):
            return self._special('"', None)
        if (expression := self.arithmetic()) is not None:
            return Arithmetic(expression, self.text[start : self.at])
        if self.skip("("):
            return self._substitution(start)
        with self.budget.deeper():
            if (expression := self.subscript()) is not None:
                return Arithmetic(expression, self.text[start : self.at])
            if self.skip("{"):
                return self._braced(start, quoted=quoted)
        self.at = start
        return None

    def _substitution(self, start: int) -> Substitution:
        with self.budget.deeper():
            body = self.commands(opened_at=start)
        self.mark(start + 2, "$(")
        return Substitution(body, self.text[start : self.at])

    def _braced(self, start: int, *, quoted: bool) -> Parameter:
        """Bash objects to a malformed one only when it is reached, so that keeps no name."""
        head = self.take(_BRACED_PARAMETER)
        subscript = self.subscript() if head else None
        operator = match[0] if (match := self.take(_OPERATOR)) else ""
        if operator == ":" or operator.startswith("/"):
            operands = [self.parts(operator[0] + "}", nest="()" if operator == ":" else "")]
            operands += [self.parts("}")] if self.skip(operator[0]) else []
        else:
            is_text = quoted and operator.endswith(("-", "=", "+", "?"))
            operands = [self.parts("}", escapes='$`"\\}' if is_text else None)]
        self.close("}", start)
        source = self.text[start : self.at]
        if not head or (operands[0] and not operator):
            return Parameter("", source)
        return Parameter(head[2], source, head[1] or "", subscript, operator, tuple(operands))
