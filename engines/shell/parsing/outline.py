"""Reduces a script to its keywords and operators, with a placeholder for all else.

tree-sitter-bash nests commands well, but misreads valid words: it splits one at a line
continuation, gives a redirection the arguments after it, and fails on many here-documents.
So it is shown only this outline.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from engines.shell.parsing.commands import CommandScanner
from engines.shell.parsing.words import NAME
from engines.shell.syntax import (
    NOTHING,
    Arm,
    Calculation,
    Case,
    For,
    Function,
    Literal,
    Not,
    Parameter,
    Part,
    Quoted,
    Redirected,
    Word,
)

_END = r"(?![^\s;&|<>()])"
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|do|done|for|case|esac|time(?: +-p)?|\[\[|[{}!])" + _END
)
_FUNCTION = re.compile(
    r"function[ \t]+([\w.:+/@-]+)(?:[ \t]*\([ \t]*\))?|([\w.:+/@-]+)[ \t]*\([ \t]*\)"
)
_OPERATOR = re.compile(r";;&|;[;&]?|&&|\|[|&]?|&(?!>)|[()]")
_NAME, _IN, _ESAC = re.compile(NAME), re.compile("in" + _END), re.compile("esac" + _END)
_CLOSERS = ("fi", "done", "esac", "}", ")")
_ALL_ARGUMENTS: Word = (Quoted((Parameter("@", "$@"),)),)


@dataclass
class Outline:
    scanner: CommandScanner
    tokens: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # of each token, in the script
    meanings: dict[str, Any] = field(default_factory=dict)  # of each placeholder
    _arms: list[str] = field(default_factory=list)  # the latest of each open `case`
    _parentheses: int = 0
    _start: int = 0
    _is_after_command: bool = False

    def scan(self, opened_at: int | None) -> None:
        scanner = self.scanner
        while True:
            scanner.blanks()
            self._start = scanner.at
            scanner.budget.where = scanner.where(scanner.at)
            is_closed = opened_at is not None and not self._parentheses and scanner.sees(")")
            if is_closed or scanner.at == len(scanner.text):
                break
            self._next()
        if opened_at is not None:
            scanner.close(")", opened_at)

    def _next(self) -> None:
        scanner, start = self.scanner, self._start
        if scanner.newline():
            scanner.blanks(newlines=True)
            self._end_command()
            return
        scanner.budget.spend()
        if (expression := scanner.arithmetic()) is not None:
            source = scanner.text[start : scanner.at]
            self._hold(Calculation(expression, scanner.where(start), source))
            self._redirects()
        elif operator := scanner.take(_OPERATOR):
            self._operator(operator[0])
        elif keyword := scanner.take(_KEYWORD):
            self._keyword(keyword[0])
        elif function := scanner.take(_FUNCTION):
            self._hold(Function(function[1] or function[2], NOTHING))
            self._add("()")
        else:
            self._hold(scanner.simple())

    def _add(self, token: str) -> None:
        self.tokens.append(token)
        self.starts.append(self._start)
        self._is_after_command = token in _CLOSERS or token in self.meanings

    def _end_command(self) -> None:
        """Never with a newline, which tree-sitter may overlook after a pipeline."""
        if self._is_after_command:
            self._add(";")

    def _hold(self, meaning: object) -> str:
        placeholder = f"x{len(self.meanings)}"
        self.meanings[placeholder] = meaning
        self._add(placeholder)
        return placeholder

    def _operator(self, operator: str) -> None:
        if operator in (";;", ";&", ";;&"):
            if not self._arms:
                raise self.scanner.error(f"unexpected {operator}", self._start)
            arm = self._arms[-1]
            self.meanings[arm] = self.meanings[arm]._replace(ending=operator)
            self._add(";;")
            self._patterns()
            return
        self._parentheses += (operator == "(") - (operator == ")")
        self._add("|" if operator == "|&" else operator)
        if operator == ")":
            self._redirects()

    def _keyword(self, keyword: str) -> None:
        if keyword == "[[":
            self._hold(self.scanner.test(self._start))
            self._redirects()
        elif keyword == "!":
            self._hold(Not(NOTHING))  # as a stage of its pipeline, since it applies to the whole
            self._add("|")
        elif keyword == "for":
            self._for()
        elif keyword == "case":
            self._case()
        elif not keyword.startswith("time"):
            if keyword not in ("if", "while", "until", "{"):
                self._end_command()  # bash needs no `;` in `fi done` or `]] then`
            self._add(keyword)
            if keyword == "esac" and self._arms:
                self._arms.pop()
            if keyword in _CLOSERS:
                self._redirects()

    def _redirects(self) -> None:
        """Those after a compound command. As a stage they bind as tightly as in bash."""
        redirects = []
        self.scanner.blanks()
        while redirect := self.scanner.redirect():
            redirects.append(redirect)
            self.scanner.blanks()
        if redirects:
            self._add("|")
            self._hold(Redirected(NOTHING, redirects))

    def _for(self) -> None:
        scanner, where = self.scanner, self.scanner.where(self._start)
        scanner.blanks()
        self._add("for")
        if (header := scanner.arithmetic()) is not None:
            source = scanner.text[self._start : scanner.at]
            clauses = [Calculation(clause, where, source) for clause in _clauses(header)]
            if len(clauses) != 3:
                raise scanner.error("for ((...)) takes three clauses")
            self._hold(clauses)
        elif name := scanner.take(_NAME):
            scanner.blanks(newlines=True)
            words = self._words() if scanner.take(_IN) else [_ALL_ARGUMENTS]
            self._hold(For(name[0], words, NOTHING, where))
        else:
            raise scanner.unexpected()
        scanner.blanks()
        scanner.skip(";")
        scanner.blanks(newlines=True)
        self._end_command()

    def _words(self) -> list[Word]:
        words = []
        self.scanner.blanks()
        while word := self.scanner.word():
            words.append(word)
            self.scanner.blanks()
        return words

    def _case(self) -> None:
        scanner = self.scanner
        self._add("case")
        self._hold(Case(scanner.required_word(), [], scanner.where(self._start)))
        scanner.blanks(newlines=True)
        if not scanner.take(_IN):
            raise scanner.error("case has no `in`", self._start)
        self._add("in")
        self._arms.append("")
        self._patterns()

    def _patterns(self) -> None:
        scanner = self.scanner
        scanner.blanks(newlines=True)
        self._start = scanner.at
        if scanner.take(_ESAC):
            self._keyword("esac")
        elif scanner.at < len(scanner.text):
            scanner.skip("(")
            patterns = self._words()
            while scanner.skip("|"):
                patterns += self._words()
            if not patterns or not scanner.skip(")"):
                raise scanner.error("expected a pattern and ), or esac")
            self._arms[-1] = self._hold(Arm(patterns, NOTHING, ";;"))
            self._add(")")
            self._is_after_command = False


def _clauses(header: Word) -> list[Word]:
    clauses: list[list[Part]] = [[]]
    for part in header:
        if isinstance(part, Literal):
            first, *others = (Literal(text, quoted=True) for text in part.text.split(";"))
            clauses[-1].append(first)
            clauses += [[other] for other in others]
        else:
            clauses[-1].append(part)
    return list(map(tuple, clauses))
