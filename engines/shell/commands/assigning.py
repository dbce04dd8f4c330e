"""Assignments, and the builtins that declare variables."""

import re

from engines.shell import variables
from engines.shell.expanding import arithmetic, words
from engines.shell.shell import Shell, Status
from engines.shell.state import Key, Variable
from engines.shell.syntax import Assignment, Literal, Parameter, Quoted, Word
from engines.shell.unknowns import is_known

_TARGET = re.compile(r"([A-Za-z_]\w*)(?:\[(.*?)\])?(?:(\+?)=(.*))?", re.DOTALL | re.ASCII)


def assign(shell: Shell, assignment: Assignment) -> None:
    name, subscript, appends, written = assignment
    if isinstance(written, list):
        _assign_array(shell, name, written, appends)
        return
    text = words.text(shell, written, is_assigned=True)
    key = (
        None if subscript is None else arithmetic.key_of(shell, name, words.text(shell, subscript))
    )
    before = variables.element(shell, name, key) if appends else ""
    if before is None:
        before = variables.reference(shell, name) if variables.is_search_path(name) else ""
    if "i" in variables.get(shell, name).attributes:
        text = str(arithmetic.evaluate(shell, f"({before or 0})+({text or 0})"))
    else:
        text = before + text
    for_the_job = None if appends else _for_the_job(shell, name, written)
    variables.assign(shell, name, text, key, for_the_job if for_the_job != text else None)
    if name in shell.assumptions.answers and is_known(text) and not shell.unsure:
        _note_if_overridden(shell, name, text, written)


def assign_text(shell: Shell, target: str, text: str) -> None:
    """`target` may have a subscript, as for `read` and `printf -v`."""
    if match := _TARGET.fullmatch(target):
        key = arithmetic.key_of(shell, match[1], match[2]) if match[2] else None
        variables.assign(shell, match[1], text, key)


def _note_if_overridden(shell: Shell, name: str, text: str, written: Word) -> None:
    parts = [p for each in written for p in (each.parts if isinstance(each, Quoted) else [each])]
    if text == shell.assumptions.answers[name]:
        shell.report.overridden.pop(name, None)
    elif all(isinstance(part, Literal) for part in parts) and not shell.report.launches:
        shell.report.overridden[name] = shell.where
        shell.note(f"the value given for {name}, since the script sets it")


def _for_the_job(shell: Shell, name: str, written: Word) -> str | None:
    """`export A=$B` with no B here means the caller's B, though as an argument it is empty."""
    texts = []
    for part in (
        p for each in written for p in (each.parts if isinstance(each, Quoted) else [each])
    ):
        if isinstance(part, Literal) and "~" not in part.text:
            texts.append(part.text)
        elif isinstance(part, Parameter) and part.source.strip("${}").isidentifier():
            variable = variables.get(shell, part.name)
            is_outer = part.name == name or variables.is_from_outside(shell, part.name)
            if variable.value is None and is_outer:
                texts.append(variables.reference(shell, part.name))
            elif variable.text is None or shell.unknowns.questions(variable.text):
                return None
            else:
                texts.append(variable.for_the_job or variable.text)
        else:
            return None
    kept = "".join(texts)
    shell.budget.allow_length(len(kept))
    return None if is_known(kept) or shell.assumptions.is_exported else kept


def _assign_array(shell: Shell, name: str, items: list[Word | Assignment], appends: bool) -> None:
    old = variables.get(shell, name)
    array: dict[Key, str] = dict(old.array) if appends else {}
    is_associative, is_open_ended = "A" in old.attributes, False
    index = 0 if is_associative else int(max(array, default=-1)) + 1
    loose: list[str] = []
    for item in items:
        if isinstance(item, Assignment):
            assert item.subscript is not None
            assert not isinstance(item.value, list)
            key = arithmetic.key_of(shell, name, words.text(shell, item.subscript))
            if isinstance(key, str) and not is_associative:
                key = index
            array[key] = array.get(key, "") * item.appends + words.text(shell, item.value)
            index = key + 1 if isinstance(key, int) else 0
            continue
        for text in words.fields(shell, [item]):
            is_open_ended |= not isinstance(item[0], Quoted) and shell.unknowns.may_be_many(text)
            if is_associative:
                loose.append(text)
            else:
                array[index], index = text, index + 1
        shell.budget.allow_words(len(array) + len(loose))
    array.update(zip(loose[::2], [*loose[1::2], ""], strict=False))
    if len(array) == 1 and is_open_ended and not is_associative:
        text = variables.named(shell, name, *array.values())
        array = dict(enumerate(text.split()))
    variables.store(shell, name, array)
    if is_open_ended:
        _change(shell.state.scope_of(name), name, "?", "")


def declare(shell: Shell, program: str, arguments: list[str | Assignment]) -> Status:
    options = [a for a in arguments if isinstance(a, str) and a.startswith(("-", "+"))]
    added = "".join(option[1:] for option in options if option[0] == "-")
    removed = "".join(option[1:] for option in options if option[0] == "+")
    if set("fFp") & set(added):
        return int(any(not _exists(shell, a) for a in arguments if a not in options))
    if program == "export":
        added, removed = ("", "x") if "n" in added else ("x", "")
    added += "r" * (program == "readonly")
    is_local = program not in ("export", "readonly") and "g" not in added
    for argument in arguments:
        if argument not in options and (declared := _declared(shell, argument)):
            _declare(shell, *declared, added, removed, is_local)
    return 0


def _exists(shell: Shell, name: str | Assignment) -> bool:
    return name in shell.state.functions or shell.state.variable(str(name)).value is not None


def _declared(shell: Shell, argument: str | Assignment) -> tuple[str, Assignment | None] | None:
    if isinstance(argument, Assignment):
        return argument.name, argument
    if not (match := _TARGET.fullmatch(argument)):
        if not is_known(argument):
            shell.state.unread = shell.unknowns.shown(shell.source)
            shell.note(shell.source)
        return None
    subscript = (Literal(match[2]),) if match[2] else None
    value = (Literal(match[4] or "", quoted=True),)
    return match[1], None if match[4] is None else Assignment(
        match[1], subscript, bool(match[3]), value
    )


def _declare(
    shell: Shell, name: str, assignment: Assignment | None, added: str, removed: str, is_local: bool
) -> None:
    state = shell.state
    is_new = is_local and name not in state.scopes[-1]
    if is_new:
        # A copy at first, since `local a=$a` reads the outer one.
        outer = state.variable(name)
        exported = "x" * ("x" in outer.attributes)
        is_array = assignment and isinstance(assignment.value, list)
        kept = outer.value if is_array else outer.text
        state.scopes[-1][name] = Variable(kept if assignment else None, exported)
    scope = state.scope_of(name)
    _change(scope, name, re.sub("[^Ailux]", "", added), removed)
    if assignment:
        assign(shell, assignment._replace(appends=assignment.appends and not is_new))
    _change(shell.state.scope_of(name), name, re.sub("[^nr]", "", added), "")


def _change(scope: dict[str, Variable], name: str, added: str, removed: str) -> None:
    old = scope.get(name, Variable())
    attributes = "".join(sorted(set(old.attributes + added) - set(removed)))
    value = old.value
    if ("A" in attributes) != ("A" in old.attributes):
        value = None
    scope[name] = old._replace(value=value, attributes=attributes)


def unset(shell: Shell, arguments: list[str]) -> Status:
    state = shell.state
    for match in filter(None, map(_TARGET.fullmatch, arguments)):
        name = variables.target(shell, match[1])
        if "-f" in arguments:
            state.functions = {k: body for k, body in state.functions.items() if k != name}
        elif match[2] and match[2] not in "@*":
            key, array = arithmetic.key_of(shell, name, match[2]), state.variable(name).array
            shell.budget.copied(4 * len(array))
            variables.store(shell, name, {k: text for k, text in array.items() if k != key})
        elif (scope := state.scope_of(name)) is state.scopes[0]:
            if name not in shell.report.assigned and name.isupper():
                shell.note(f"unset {name}")
            scope.pop(name, None)
        else:
            scope[name] = Variable()
    return 0
