"""Turns a script's partly unknown values into a profile's words, and records what that takes."""

import os
import re
from itertools import pairwise
from math import inf

from engines.jobs.words import Expand, Word, is_variable_name
from engines.shell.shell import Shell
from engines.shell.unknowns import MARK, UNASKED, Question, UnknownValue, is_known
from profiles.importing.results import Unresolved

_WHO = ("HOME", "USER")


class ValueResolver:
    """For one launch."""

    def __init__(self, shell: Shell, where: str) -> None:
        self.unknowns, self.where, self._shell = shell.unknowns, where, shell
        self.answers = shell.assumptions.answers
        self.script_text = next(iter(shell.report.texts.values()))
        self.unresolved: dict[str, Unresolved] = {}
        self.setup: dict[str, None] = {}  # lines that set the variables which words refer to

    def note(self, text: str) -> None:
        self._shell.note(text, self.where)

    def ask(self, question: Question) -> None:
        if question == UNASKED:
            question = self.unknowns.question_at(self.where, "a program's output")
        name = self._shell.report.argument_names.get(question.name, question.name)
        source = question.source
        if question.name.isdecimal() and re.fullmatch(r"\$(?:\d+|#)", source):
            source = f"argument {question.name} of the script"
        self.unresolved.setdefault(question.name, Unresolved(name, question.where, source))

    def in_order(self) -> list[Unresolved]:
        """The script's arguments first, as they would be typed."""
        names = sorted(self.unresolved, key=lambda name: int(name) if name.isdecimal() else inf)
        return [self.unresolved[name] for name in names]

    def unknown(self, question: Question) -> str:
        return self.unknowns.mark(UnknownValue((question,)))

    def needed(self, text: str) -> Word:
        """There is no verdict without it."""
        for question in self.unknowns.questions(text):
            self.ask(question)
        return self.word(text)

    def is_vague(self, leading: list[str]) -> bool:
        """A word that is unknown as a whole may stand for options, and so for another size."""
        # After an option it is only that option's value.
        loose = [b for a, b in pairwise(["", *leading]) if not a.startswith("-")]
        unknowns = [(text, self.unknowns.whole(text)) for text in loose]
        vague = [
            text
            for text, unknown in unknowns
            if unknown and unknown.questions and not unknown.command
        ]
        for text in vague:
            self.needed(text)
        return bool(vague)

    def demanded(self, text: str, option: str) -> None:
        """A count, which not even the job's own variables may fill in."""
        self.needed(text)
        for unknown in self.unknowns.within(text):
            if unknown.variable:
                self.ask(Question(unknown.variable, self.where, f"{option} ${unknown.variable}"))

    def wanted(self, text: str, *, is_a_flags: bool = False) -> Word:
        """What is unknown is left for the job to fill in, which has no arguments for a flag."""
        for unknown in self.unknowns.within(text):
            if unknown.command:
                self.setup[f"export {_variable(unknown)}=$({unknown.command})"] = None
            for question in () if unknown.command else unknown.questions:
                if question.is_demanded or (is_a_flags and question.name.isdecimal()):
                    self.ask(question)
                self._shell.note(
                    f"the value of {question.source}: the job takes ${_variable(unknown)} from its "
                    f"environment, unless --var {question.name}=VALUE gives it now",
                    question.where or self.where,
                )
        return self.word(text)

    def optional(self, text: str) -> Word | None:
        """None if the job could not fill it in."""
        unknowns = self.unknowns.within(text)
        for question in self.unknowns.questions(text):
            if question.is_demanded:
                self.ask(question)
        return (
            self.wanted(text)
            if all(unknown.variable or unknown.command for unknown in unknowns)
            else None
        )

    def as_submitted(self, text: str) -> str:
        """With the variables that sbatch's caller would have filled in."""

        def value(mark: re.Match[str]) -> str:
            unknown = self.unknowns[mark[0]]
            return (
                os.environ.get(unknown.variable, mark[0]) if unknown.variable in _WHO else mark[0]
            )

        return MARK.sub(value, text)

    def word(self, text: str) -> Word:
        return text if is_known(text) else Expand(self._template(text))

    def _template(self, text: str) -> str:
        return MARK.sub(
            lambda mark: self._reference(self.unknowns[mark[0]]), text.replace("$", "$$")
        )

    def _reference(self, unknown: UnknownValue) -> str:
        return f"${{{_variable(unknown)}{self._template(unknown.modifier)}}}"


def _variable(unknown: UnknownValue) -> str:
    name = unknown.variable or unknown.questions[-1].name or "UNKNOWN"
    if unknown.command and not unknown.questions[-1].is_variable:
        return re.split(r"\W", unknown.command)[0].upper() + name.removeprefix("LINE")
    return name if unknown.variable or is_variable_name(name) else f"ARG_{name}"
