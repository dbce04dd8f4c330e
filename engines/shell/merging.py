"""Joins the states that two branches leave, when it is not known which of them is taken."""

import re
from dataclasses import replace
from itertools import takewhile

from engines.shell.shell import Shell
from engines.shell.state import State, Variable
from engines.shell.unknowns import Question, UnknownValue

TRUE_OR_FALSE = " (true or false)"


def merged(shell: Shell, one: State, other: State, cause: str) -> State:
    shell.budget.copied(10 * (sum(map(len, one.scopes)) + len(one.files) + len(one.functions)))
    unknown = shell.unknowns.derived(cause)

    def either(a: str | None, b: str | None) -> str:
        return a or "" if a == b else unknown

    scopes = [
        {name: _variable(shell, name, a.get(name), b.get(name), cause) for name in a | b}
        for a, b in zip(one.scopes, other.scopes, strict=False)
    ]
    both = {**one.files, **other.files}
    return replace(
        one,
        scopes=scopes,
        cwd=either(one.cwd, other.cwd),
        functions={**other.functions, **one.functions},
        arguments=one.arguments if one.arguments == other.arguments else (unknown,),
        stdout=None if one.stdout is None else either(one.stdout, other.stdout),
        files={
            p: either(one.files.get(p, text), other.files.get(p, text)) for p, text in both.items()
        },
        setup=max(one.setup, other.setup, key=len),
        unread=one.unread or other.unread,
    )


def _variable(
    shell: Shell, name: str, one: Variable | None, other: Variable | None, cause: str
) -> Variable:
    one, other = one or Variable(), other or Variable()
    if one.value is other.value or one.value == other.value:
        return one
    attributes = one.attributes + "".join(set(other.attributes) - set(one.attributes))
    if isinstance(one.value, str | None) and isinstance(other.value, str | None):
        a, b = one.value or "", other.value or ""
        shell.budget.spend((len(a) + len(b)) / 200)
        shared = _shared_words(a, b)
        answer = _unknown(shell, name, cause, is_added=bool(shared))
        return Variable(f"{shared} {answer}" if shared else answer, attributes)
    shell.budget.copied(4 * (len(one.array) + len(other.array)))
    if "A" in attributes:
        unknown = shell.unknowns.derived(cause)
        alike = {key: text for key, text in one.array.items() if other.array.get(key) == text}
        return Variable(dict.fromkeys({**one.array, **other.array}, unknown) | alike, attributes)
    lists = [[each.array[key] for key in each.keys()] for each in (one, other)]  # noqa: SIM118
    start = _common_start(*lists)
    words = [*start, *_unknown(shell, name, cause, is_added=bool(start)).split()]
    return Variable(dict(enumerate(words)), attributes + "?")


def _shared_words(a: str, b: str) -> str:
    """What both start with, if that is a list of options that a branch added to."""
    shared = _common_start(*(re.findall(r"\s*\S+", text) for text in (a, b)))
    return "".join(shared) if len(shared) > 1 else ""


def _common_start(a: list[str], b: list[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))]


def _unknown(shell: Shell, name: str, cause: str, *, is_added: bool) -> str:
    if not is_added and name in shell.assumptions.answers:
        return shell.assumptions.answers[name]
    causes = shell.unknowns.questions(cause)
    nameless = [question for question in causes if not question.is_variable]
    if is_added or not nameless:
        return shell.unknowns.derived(cause)
    source = f"a branch on {nameless[0].source.removesuffix(TRUE_OR_FALSE)}"
    return shell.unknowns.mark(UnknownValue((Question(name, nameless[0].where, source),)))
