"""Finds the patches that make edits hold, on every course that the script may take."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice

from engines.errors import UserError
from engines.shell.editing import outcome
from engines.shell.editing.outcome import Started
from engines.shell.launches import Launch
from engines.shell.limits import ScriptError
from engines.shell.script import Course, Patch, Script, trainings
from engines.shell.shell import Shell

_MOST_TRIES = 250  # for one patch


class Edit(ABC):
    @property
    @abstractmethod
    def key(self) -> str:
        """How a profile names it."""

    @abstractmethod
    def faults(self, launch: Started) -> int:
        """How far the launch is from having it."""

    @abstractmethod
    def rest(self, launch: Started) -> Started:
        """The launch without what this is about."""

    @abstractmethod
    def patches(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]: ...

    @abstractmethod
    def why_not(self, launch: Started) -> str: ...

    def may_be_hidden(self, launch: Started) -> bool:
        """Whether what this removes may be in words that only a program can give."""
        return False


class EditError(UserError):
    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key} cannot be changed: {cause}")
        self.key = key


def apply(script: Script, edits: Sequence[Edit]) -> Script:
    """Raises EditError."""
    if not edits:
        return script
    if not trainings(script.read()):
        raise EditError(edits[0].key, f"moetui finds no launch in {script.path}")
    edited = script = script.with_every_file()
    courses = script.courses()
    launches = [each for course in courses for each in outcome.of(script.read(course)).launches]
    for edit in edits:
        if any(map(edit.may_be_hidden, launches)) and not any(map(edit.faults, launches)):
            raise EditError(edit.key, "if the script has it, it comes from a program's output")
    for course in courses:
        for edit in edits:
            while step := _step(edited, course, edit):
                edited = step
    for course in courses:  # a patch for one course must not have spoilt another
        _require_only(script, edited, course, edits)
    return edited


def _step(script: Script, course: Course, edit: Edit) -> Script | None:
    """A script that is nearer to having the edit, or None if this one has it."""
    shell = script.read(course)
    before = outcome.of(shell)
    faults = [*map(edit.faults, before.launches)]
    if not any(faults):
        return None
    number = next(number for number, count in enumerate(faults) if count)
    launch = trainings(shell)[number]
    for patch in islice(_distinct(edit.patches(script, shell, launch)), _MOST_TRIES):
        patched = script.patched(patch)
        try:
            after = outcome.of(patched.read(course))
        except ScriptError:
            continue
        is_nearer = sum(map(edit.faults, after.launches)) < sum(faults)
        if is_nearer and after.differs_only_in(before, edit.rest):
            return patched
    when = "".join(f", if `{_short(source)}` comes out otherwise" for source in [*course][-1:])
    raise EditError(edit.key, f"{edit.why_not(before.launches[number])} ({launch.where}{when})")


def _require_only(script: Script, edited: Script, course: Course, edits: Sequence[Edit]) -> None:
    def rest(launch: Started) -> Started:
        return reduce(lambda each, edit: edit.rest(each), edits, launch)

    before, after = outcome.of(script.read(course)), outcome.of(edited.read(course))
    for edit in edits:
        if any(map(edit.faults, after.launches)):
            raise EditError(edit.key, "another edit, or a branch of the script, would undo it")
    if not after.differs_only_in(before, rest):
        raise EditError(edits[0].key, "that would also change what a branch of the script does")


def _distinct(patches: Iterator[Patch]) -> Iterator[Patch]:
    seen = set()
    for patch in patches:
        if patch not in seen:
            seen.add(patch)
            yield patch


def _short(source: str) -> str:
    return " ".join(source.split())[:60]
