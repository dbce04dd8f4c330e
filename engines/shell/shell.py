"""A shell that only pretends: what every command may use, and what it reports."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from engines.shell import limits
from engines.shell.launches import Launch, Step
from engines.shell.limits import Budget, PastLimit, ScriptError
from engines.shell.parsing.grammar import parse
from engines.shell.parsing.words import Origin
from engines.shell.state import Placement, State
from engines.shell.syntax import Node
from engines.shell.unknowns import MARK, UNASKED, Question, Unknowns, UnknownValue, is_known

Status = int | str  # a mark if it is unknown
Action = Callable[[], Status]
_ASSIGNED = re.compile(r"\b(\w+)(?:\+|:|\[[^\]\n]{0,99}\])?=")


@dataclass
class Leave(Exception):
    kind: Literal["exit", "return", "break", "continue"]
    status: Status = 0
    loops: int = 1


@dataclass(frozen=True)
class Assumptions:
    answers: Mapping[str, str]
    # Absolute paths to take as present, and unset names (or `#`) to ask for.
    supposed: frozenset[str] = frozenset()
    is_exported: bool = False  # moetui wrote the script, so its variables are the job's to fill in
    argument_names: frozenset[str] = frozenset()  # the answers that stand for arguments
    is_job: bool = False  # it will run as it is, rather than be converted
    cwd: str = ""  # where it starts, if not in its own folder
    name: str = ""  # $0, if not ./ and its name
    environment: Mapping[str, str] = field(default_factory=dict)  # the caller's
    texts: Mapping[str, str] = field(default_factory=dict)  # by path, in place of the disk's
    forced: Mapping[str, int] = field(default_factory=dict)  # the status of a fork, by its source


class Include(NamedTuple):
    """A file of the user's that the script reads its commands or its flags from."""

    path: str
    name: str  # as the script spells it
    how: Literal["source", "shell", "program", "sbatch", "data"]
    callers: tuple[Step, ...]
    placement: Placement
    sourcing: tuple[str, ...]


@dataclass(frozen=True)
class Note:
    """Something in the script that was left out, or could not be followed."""

    where: str
    text: str
    call: tuple[str, ...] = field(default=(), compare=False)  # the command, if it is one
    is_unread: bool = field(default=False, compare=False)  # a file, which may hold a launch

    @property
    def program(self) -> str:
        return self.call[0] if self.call else ""


@dataclass
class Report:
    launches: list[Launch] = field(default_factory=list)
    notes: dict[Note, None] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # absent paths and unset names, as tested
    stoppers: set[str] = field(default_factory=set)  # the doubts over which the script gave up
    empty: dict[str, str] = field(default_factory=dict)  # where each unset name was first used
    assigned: set[str] = field(default_factory=set)  # names that some line assigns, reached or not
    unknown_programs: list[Question] = field(default_factory=list)  # any may be a launch
    inputs: dict[str, None] = field(default_factory=dict)  # the files that it would read
    exited_at: str = ""
    steps: list[Step] = field(default_factory=list)  # every simple command, as it was run
    calls: list[list[str]] = field(default_factory=list)  # of the programs that were left out
    queries: list[list[str]] = field(default_factory=list)  # likewise, run for their output
    includes: list[Include] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # of the script and its includes, by path
    needed: dict[str, None] = field(default_factory=dict)  # paths that show where it starts
    # Conditions that may come out otherwise when the job runs, and their status if it is known.
    forks: dict[str, int | None] = field(default_factory=dict)
    argument_names: dict[str, str] = field(default_factory=dict)  # "2" is known as TOKENIZER
    inherited: dict[str, str] = field(default_factory=dict)  # what it used of the environment
    answered: dict[str, Step] = field(default_factory=dict)  # where an answer replaced a program
    overridden: dict[str, str] = field(default_factory=dict)  # where it assigns over an answer


class Shell(ABC):
    def __init__(self, state: State, assumptions: Assumptions, budget: Budget) -> None:
        self.state, self.assumptions, self.budget = state, assumptions, budget
        self.unknowns, self.report = Unknowns(budget), Report()
        self.source = ""  # of the command being followed
        self.testing = 0  # how many conditions are being evaluated
        self.substituting = self.loops = 0
        self.unsure = 0  # how many branches are being followed that may not be taken
        self.prechecks: list[str] = []  # the doubts that led to the current branch
        self.callers: tuple[Step, ...] = ()  # the commands being run, the outermost first
        self.guesses = 0  # how often a test has relied on the disk, or on an assumption
        self.option_letter = 1  # where `getopts` is in a cluster such as `-ab`

    @abstractmethod
    def run(self, node: Node) -> Status: ...

    @abstractmethod
    def call(self, body: Node, arguments: list[str] | None) -> Status:
        """Run a function or a sourced file, up to its `return`."""

    @property
    def where(self) -> str:
        return self.budget.where

    def error(self, cause: str) -> ScriptError:
        return ScriptError(self.where, self.unknowns.shown(cause))

    def note(
        self, text: str, where: str = "", *, call: Sequence[str] = (), is_unread: bool = False
    ) -> None:
        note = Note(where or self.where, self.unknowns.shown(text), tuple(call), is_unread)
        self.report.notes[note] = None

    def exit(self, status: Status) -> Leave:
        if not self.unsure:
            self.report.exited_at = self.where
            self.report.stoppers.update(self.prechecks if status else ())
        return Leave("exit", status)

    def found(self, launch: Launch) -> None:
        if len(self.report.launches) == limits.LAUNCHES:
            raise PastLimit(self.where, f"there are more than {limits.LAUNCHES} launches")
        self.budget.spend((len(launch.command.args) + len(launch.env)) / 2)
        self.report.launches.append(launch)

    def parse(self, text: str, origin: Origin | None = None) -> Node:
        where = self.where
        file, _, line = where.rpartition(":")
        self.budget.spend(len(text) / 100)
        self.note_assignments(text)
        node = parse(text, origin or Origin(file, int(line), has_own_lines=False), self.budget)
        self.budget.where = where
        return node

    def note_assignments(self, text: str) -> None:
        self.report.assigned.update(_ASSIGNED.findall(text))

    def write(self, text: str) -> None:
        if self.state.stdout is not None:
            self.budget.allow_length(len(self.state.stdout) + len(text))
            self.state.stdout += text.replace("\0", "")

    def path(self, text: str) -> str | None:
        """As an absolute path, if that is known."""
        path = self.assuming(text if self.is_absolute(text) else f"{self.state.cwd}/{text}")
        return self.state.placement.on_host(os.path.normpath(path)) if is_known(path) else None

    def is_absolute(self, text: str) -> bool:
        return text.startswith("/") or bool(MARK.match(text))

    def assuming(self, text: str) -> str:
        """The text as a test sees it."""
        return text if is_known(text) else MARK.sub(self._assumed, text)

    def _assumed(self, mark: re.Match[str]) -> str:
        unknown = self.unknowns[mark[0]]
        self.guesses += bool(unknown.variable)
        if unknown.assumed == "":
            self.report.doubts.append(unknown.variable or unknown.questions[0].name)
        return mark[0] if unknown.assumed is None else unknown.assumed

    def asking(self, text: str, source: str) -> str:
        """The text, unless a program's output is in it: then the answer, or a question."""
        if is_known(text) or UNASKED not in self.unknowns.questions(text):
            return text
        question = self.unknowns.question_at(self.where, self.unknowns.shown(source))
        if question.name in self.assumptions.answers:
            return self.assumptions.answers[question.name]
        return self.unknowns.mark(
            replace(self.unknowns.whole(text) or UnknownValue(), questions=(question,))
        )

    def copy_of_state(self) -> State:
        self.budget.copied(sum(map(len, self.state.scopes)))
        return self.state.copy()

    def forwarded(self, arguments: list[str]) -> int | None:
        """`State.shifted` for a function or script that gets these arguments."""
        is_all = tuple(arguments) == self.state.arguments and re.search(r"\$\{?[@*]", self.source)
        return self.state.shifted if is_all else None

    def apart(self, action: Action, state: State | None = None) -> Status:
        """As in another process: only its output and its files are left."""
        outer, self.state = self.state, state or self.copy_of_state()
        try:
            with self.budget.deeper():
                return action()
        except Leave as leave:
            return leave.status
        finally:
            outer.stdout, outer.files = self.state.stdout, self.state.files
            self.state = outer

    @contextmanager
    def capturing(self) -> Iterator[list[str]]:
        """Afterwards the list holds what was written meanwhile."""
        outer, self.state.stdout = self.state.stdout, ""
        output: list[str] = []
        try:
            yield output
        finally:
            output.append(self.state.stdout or "")
            self.state.stdout = outer

    @contextmanager
    def setting(self, **fields: object) -> Iterator[None]:
        """These fields of the state, for a while."""
        outer = {name: getattr(self.state, name) for name in fields}
        vars(self.state).update(fields)
        try:
            yield
        finally:
            vars(self.state).update(outer)

    @contextmanager
    def scope(self) -> Iterator[None]:
        depth = len(self.state.scopes)
        self.state.scopes.append({})
        try:
            yield
        finally:
            del self.state.scopes[depth:]
