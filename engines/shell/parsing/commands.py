"""Scans one command: its assignments, words, redirections and here-documents."""

import re

from engines.shell.limits import Budget
from engines.shell.parsing.words import NAME, Origin, WordScanner
from engines.shell.syntax import (
    Assignment,
    Literal,
    Quoted,
    Redirect,
    Simple,
    Span,
    Substitution,
    Test,
    Word,
    bare_text,
)

DECLARATIONS = ("declare", "export", "local", "readonly", "typeset")
_BLANKS = re.compile(r"(?:[ \t]+|\\\n)*+(#[^\n]*)?")
_REDIRECT = re.compile(r"([0-9]*)(<<<|<<-?|&>>?|>>|[<>]&|<>|>\||[<>](?!\())")
_SUBSCRIPTED = r"\[(?:[^\[\]\n]|\[[^\[\]\n]*\]){0,200}\]\+?="
_ASSIGNED = re.compile(rf"{NAME}(?=\+?=|{_SUBSCRIPTED})")
# Published scripts say `DATA=<Specify path>`, which bash refuses. It is asked for instead.
_BLANK = re.compile(r"<[A-Za-z][^<>\n]*>[\w./-]*(?=[ \t]*(?:#|$))", re.MULTILINE)
_KEYED = re.compile(rf"(?={_SUBSCRIPTED})")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>]")
_TEST_END = re.compile(r"\]\](?![^\s;&|<>()])")
_LINE = re.compile(r"[^\n]*\n?")


class CommandScanner(WordScanner):
    def __init__(self, text: str, origin: Origin, budget: Budget) -> None:
        super().__init__(text, origin, budget)
        self._awaiting_bodies: list[tuple[Redirect, str]] = []

    def blanks(self, *, newlines: bool = False) -> None:
        while True:
            if (match := self.take(_BLANKS)) and match[1]:
                self.mark(match.start(1), "#")
            if not (newlines and self.newline()):
                return

    def newline(self) -> bool:
        if not self.skip("\n"):
            return False
        awaiting, self._awaiting_bodies = self._awaiting_bodies, []
        for redirect, delimiter in awaiting:
            redirect.target = self._here_document(delimiter, redirect.operator == "<<-")
        return True

    def required_word(self) -> Word:
        self.blanks()
        if word := self.word():
            return word
        raise self.unexpected()

    def unexpected(self) -> Exception:
        found = self.text[self.at : self.at + 1].strip()
        return self.error(f"unexpected {found or 'end of line'}")

    def simple(self) -> Simple:
        start = end = self.at
        assignments: list[Assignment] = []
        words: list[Word | Assignment] = []
        redirects: list[Redirect] = []
        assignment_spans: list[Span] = []
        word_spans: list[Span] = []
        while True:
            began = self.at
            may_assign = not words or bare_text(words[0]) in DECLARATIONS
            if redirect := self.redirect():
                redirects.append(redirect)
            elif may_assign and (assignment := self.assignment()):
                (word_spans if words else assignment_spans).append(Span(began, self.at))
                (words if words else assignments).append(assignment)
            elif word := self.word():
                word_spans.append(Span(began, self.at))
                words.append(word)
            else:
                break
            end = self.at
            self.blanks()
        if end == start or self.sees("("):
            raise self.unexpected()
        places = self.origin.path, Span(start, end), assignment_spans, word_spans
        source = self.text[start:end]
        return Simple(assignments, words, redirects, self.where(start), source, *places)

    def assignment(self, target: re.Pattern[str] = _ASSIGNED) -> Assignment | None:
        start = self.at
        if not (name := self.take(target)):
            return None
        subscript, appends = self.subscript(), self.skip("+")
        self.close("=", start)
        if name[0] and (blank := self.take(_BLANK)):
            unknown = self.inner("fill-in", start).commands()
            return Assignment(name[0], subscript, appends, (Substitution(unknown, blank[0]),))
        if not name[0] or not self.skip("("):
            return Assignment(name[0], subscript, appends, self.word())
        items: list[Word | Assignment] = []
        self.blanks(newlines=True)
        while self.at < len(self.text) and not self.sees(")"):
            items.append(self.assignment(_KEYED) or self.required_word())
            self.blanks(newlines=True)
        self.close(")", start)
        return Assignment(name[0], subscript, appends, items)

    def redirect(self) -> Redirect | None:
        if not (match := self.take(_REDIRECT)):
            return None
        self.blanks()
        start = self.at
        redirect = Redirect(match[1], match[2], self.required_word(), Span(start, self.at))
        if match[2] in ("<<", "<<-"):
            self._awaiting_bodies.append((redirect, self.text[start : self.at]))
            redirect.target = ()
        return redirect

    def test(self, start: int) -> Test:
        """What follows `[[`."""
        words: list[Word] = []
        self.blanks(newlines=True)
        while not self.take(_TEST_END):
            if self.at == len(self.text):
                raise self.error("the closing ]] is missing", start)
            if words and bare_text(words[-1]) == "=~":
                words.append(self.parts(" \t\n)", nest="()"))
            elif operator := self.take(_TEST_OPERATOR):
                words.append((Literal(operator[0]),))
            else:
                words.append(self.required_word())
            self.blanks(newlines=True)
        return Test(words, self.where(start), self.text[start : self.at])

    def _here_document(self, delimiter: str, strips_tabs: bool) -> Word:
        start, lines = self.at, []
        last_line = re.sub(r"""['"\\]""", "", delimiter)
        while (match := self.take(_LINE)) and match[0]:
            line = match[0].lstrip("\t") if strips_tabs else match[0]
            if line.removesuffix("\n") == last_line:
                break
            if line.startswith(f"{last_line})"):  # bash lets `EOF)` end a substitution too
                self.at -= len(line) - len(last_line)
                break
            lines.append(line)
        else:
            if any(line.strip() == last_line for line in lines):  # bash would only warn
                raise self.error(f"the {last_line} that ends this text has spaces beside it", start)
        self.mark(start, "<<" if last_line == delimiter else "<<'")
        if last_line != delimiter:
            return (Literal("".join(lines), quoted=True),)
        return (Quoted(self.inner("".join(lines), start).parts("", escapes="$`\\")),)
