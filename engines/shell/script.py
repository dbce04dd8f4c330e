"""A user's script with the files that it reads, as it would run from a folder."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from engines.shell import arguments, files, reading, variables
from engines.shell.commands import vllm
from engines.shell.launches import Launch, has_training_flags, is_a_tool
from engines.shell.limits import PastLimit, ScriptError
from engines.shell.shell import Assumptions, Shell
from engines.shell.syntax import Span

# The status of some of a script's conditions, by their source.
Course = Mapping[str, int]
_MOST_COURSES = 24
_FOLDERS_ABOVE = 8


class Patch(NamedTuple):
    file: str
    span: Span
    text: str


@dataclass(frozen=True)
class Script:
    path: Path  # as messages name it
    assumptions: Assumptions  # whose `texts` hold the script's own
    _shells: dict[tuple[tuple[str, int], ...], Shell] = field(
        default_factory=dict, init=False, compare=False
    )

    @cached_property
    def file(self) -> str:
        return os.path.abspath(self.path)  # noqa: PTH100

    @property
    def texts(self) -> Mapping[str, str]:
        return self.assumptions.texts

    @property
    def text(self) -> str:
        return self.texts[self.file]

    def read(self, course: Course = MappingProxyType({})) -> Shell:
        """Raises ScriptError."""
        if (key := tuple(course.items())) not in self._shells:
            assumptions = replace(self.assumptions, forced={**self.assumptions.forced, **course})
            self._shells[key] = reading.follow_once(self.path, self.text, assumptions)
        return self._shells[key]

    def with_texts(self, texts: Mapping[str, str]) -> "Script":
        return Script(self.path, replace(self.assumptions, texts={**self.texts, **texts}))

    def patched(self, patch: Patch) -> "Script":
        text, (start, end) = self.texts[patch.file], patch.span
        return self.with_texts({patch.file: text[:start] + patch.text + text[end:]})

    def courses(self) -> list[Course]:
        """The one that it takes now, and those that it may take by the time that it runs.

        In the others, all the conditions that a program decides come out alike, or one condition
        comes out the other way. Only those that still reach a launch count.
        """
        return self._courses

    @cached_property
    def _courses(self) -> list[Course]:
        forks = self.read().report.forks
        unknown = [source for source in forks if forks[source] is None]
        passing = dict.fromkeys(unknown, 0)
        tried = [passing, dict.fromkeys(unknown, 1)] if unknown else []
        # The latest first, since they are the nearest to the launch.
        tried += [passing | {source: int(not forks[source])} for source in reversed(forks)]
        found: list[Course] = [{}]
        for course in tried[:_MOST_COURSES]:
            try:
                if course not in found and trainings(self.read(course)):
                    found.append(course)
            except ScriptError:
                continue
        return found

    def with_every_file(self) -> "Script":
        """With the texts of the files that it reads on any course."""
        shells = map(self.read, self.courses())
        texts = {path: text for shell in shells for path, text in shell.report.texts.items()}
        return self if texts.keys() <= self.texts.keys() else self.with_texts(texts)


def trainings(shell: Shell) -> list[Launch]:
    """Without what the script starts beside its training, such as a conversion under torchrun."""
    launches = [each for each in shell.report.launches if not vllm.mode_of(each.command)]
    own = [each for each in launches if not is_a_tool(each.command.script)] or launches
    return [each for each in own if has_training_flags(each.command.args)] or own


def open_script(path: Path, assumptions: Assumptions) -> Script:
    """As a job that starts in `assumptions.cwd`, or else wherever its relative paths lead.

    Raises UserError if it cannot be read, and ScriptError if it cannot be followed.
    """
    file = os.path.abspath(path)  # noqa: PTH100
    text = assumptions.texts.get(file)
    text = files.with_unix_line_ends(files.read_text(path)) if text is None else text
    shell = follow(path, text, assumptions, Path.cwd())
    script = Script(
        path, replace(shell.assumptions, texts={**shell.report.texts, **assumptions.texts})
    )
    script._shells[()] = shell
    if shell.report.launches:
        return script
    # What a program decides may have hidden the launch, or what it runs.
    for course in script.courses()[1:2]:
        texts = {**script.read(course).report.texts, **script.texts}
        return Script(path, replace(script.assumptions, forced=course, texts=texts))
    return script


def environment() -> dict[str, str]:
    """Of this process, as far as a job that it starts will have the same."""
    return {
        name: text
        for name, text in os.environ.items()
        if name.isidentifier() and text.isprintable() and not variables.is_the_jobs_own(name)
    }


def follow(path: Path, text: str, assumptions: Assumptions, usual: Path) -> Shell:
    """From `assumptions.cwd` if that is given, or `usual`, or where its paths lead."""

    def attempt(folder: str) -> Shell:
        name = assumptions.name
        if not name or folder != str(usual):
            relative = os.path.relpath(os.path.abspath(path), folder)  # noqa: PTH100
            is_below = not relative.startswith("..")
            name = relative if is_below else os.path.abspath(path)  # noqa: PTH100
            name = name if "/" in name else f"./{name}"  # so that ${0%/*} is its folder
        return reading.follow(
            path, text, replace(assumptions, cwd=folder, name=name), _lacks_values
        )

    if assumptions.cwd:
        return attempt(assumptions.cwd)
    own = Path(os.path.abspath(path)).parent  # noqa: PTH100
    others = [*dict.fromkeys([Path.cwd(), own, *own.parents[:_FOLDERS_ABOVE]])]
    try:
        shell = attempt(str(usual))
    except PastLimit:
        raise
    except ScriptError:  # as over the values that a file which was not found would have set
        for folder in others:
            if folder != usual and (mended := _or_none(attempt, str(folder))):
                return mended
        raise
    missing = [os.path.relpath(each, usual) for each in _missing(shell)]
    finds = {folder: sum(os.path.exists(folder / each) for each in missing) for folder in others}  # noqa: PTH110
    best = max(others, key=finds.__getitem__)
    if finds[best] and (there := _or_none(attempt, str(best))):
        return there if _found(there) > _found(shell) else shell
    return shell


def _or_none(attempt: Callable[[str], Shell], folder: str) -> Shell | None:
    try:
        return attempt(folder)
    except ScriptError:
        return None


def _missing(shell: Shell) -> list[str]:
    needed, texts = shell.report.needed, shell.assumptions.texts
    return [path for path in needed if path not in texts and not os.path.exists(path)]  # noqa: PTH110


def _found(shell: Shell) -> int:
    return len(shell.report.needed) - len(_missing(shell))


def _lacks_values(shell: Shell) -> bool:
    return any(
        arguments.lacks_a_value(launch.command.args)
        or (vllm.lacks_a_size(launch.command) and not shell.report.inputs)
        or not launch.command.script
        or "" in (launch.command.torchrun or {}).values()
        or "" in (launch.placement.srun or {}).values()
        or "" in (launch.placement.sbatch or {}).values()
        for launch in shell.report.launches
    )
