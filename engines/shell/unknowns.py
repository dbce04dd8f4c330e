"""Values that are partly unknown.

A value is a plain string. What is not known of it is a mark, made of two surrogates, which no
decoded text can hold. So marks pass through splitting, `eval` and here-documents like any text.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from engines.shell.limits import Budget

MARK = re.compile("[\ud800-\udbff][\udc00-\udfff]")
UNKNOWN = "\0"  # in a comparable text


class Question(NamedTuple):
    """What the user must say for a value to be known."""

    name: str  # what `--var` takes
    where: str
    source: str
    is_variable: bool = True  # if not, the variable that it is assigned to gives a better name
    is_demanded: bool = False  # the script would stop without it


UNASKED = Question("", "", "", is_variable=False)  # a program's output, until it is put to use


@dataclass(frozen=True)
class UnknownValue:
    questions: tuple[Question, ...] = ()
    variable: str = ""  # of the job's environment, which gives it when the job runs
    modifier: str = ""  # such as `:-default`
    command: str = ""  # a harmless one that fills it
    assumed: str | None = None  # what it counts as in a test
    is_one_word: bool = False  # as a host's name is


def is_known(*texts: str) -> bool:
    return all(text.isascii() or not MARK.search(text) for text in texts)


class Unknowns:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._marks: dict[UnknownValue, str] = {}
        self._unknowns: dict[str, UnknownValue] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._names_on_line: dict[str, int] = {}
        self.output = self.mark(UnknownValue((UNASKED,)))

    def __getitem__(self, mark: str) -> UnknownValue:
        return self._unknowns[mark]

    def mark(self, unknown: UnknownValue) -> str:
        if unknown not in self._marks:
            high, low = divmod(len(self._marks), 0x400)
            self._marks[unknown] = mark = chr(0xD800 + high) + chr(0xDC00 + low)
            self._unknowns[mark] = unknown
        return self._marks[unknown]

    def whole(self, text: str) -> UnknownValue | None:
        """The unknown value, if the text is nothing else."""
        return self._unknowns.get(text)

    def within(self, *texts: str) -> list[UnknownValue]:
        marks = [mark for text in texts if not text.isascii() for mark in MARK.findall(text)]
        unknowns = [self._unknowns[mark] for mark in marks]
        self._budget.spend(sum(1 + len(unknown.questions) for unknown in unknowns) / 50)
        return unknowns

    def questions(self, *texts: str) -> tuple[Question, ...]:
        return tuple(dict.fromkeys(q for unknown in self.within(*texts) for q in unknown.questions))

    def derived(self, *texts: str) -> str:
        """A value that is computed from these."""
        return self.mark(UnknownValue(self.questions(*texts) or (UNASKED,)))

    def question_at(self, where: str, source: str) -> Question:
        """One that has no variable to be named after."""
        if (where, source) not in self._names:
            line = where.rpartition(":")[2]
            count = self._names_on_line[line] = self._names_on_line.get(line, 0) + 1
            self._names[where, source] = f"LINE_{line}" + (f"_{count}" if count > 1 else "")
        return Question(self._names[where, source], where, source, is_variable=False)

    def may_be_many(self, text: str) -> bool:
        """Whether it may split into any number of words."""
        return any(unknown.questions and not unknown.is_one_word for unknown in self.within(text))

    def comparable(self, text: str) -> str:
        """Alike in two readings of a script, whose marks differ."""
        return text if text.isascii() else MARK.sub(self._comparable, text)

    def _comparable(self, mark: re.Match[str]) -> str:
        unknown = self._unknowns[mark[0]]
        return f"${{{unknown.variable}}}" if unknown.variable else UNKNOWN

    def shown(self, text: str) -> str:
        """For a message."""
        return MARK.sub(lambda mark: self._shown(self._unknowns[mark[0]]), text)

    def _shown(self, unknown: UnknownValue) -> str:
        name = unknown.variable or (unknown.questions[0].name if unknown.questions else "")
        return f"${{{name}}}" if name else "$(...)"
