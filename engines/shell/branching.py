"""Choices whose outcome may be unknown. Then both ways are followed, and their states merged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from engines.shell.merging import TRUE_OR_FALSE, merged
from engines.shell.shell import Action, Leave, Shell, Status
from engines.shell.state import State
from engines.shell.unknowns import UNASKED


class Detour(NamedTuple):
    """A `return`, `break` or `continue` that may or may not have happened."""

    leave: Leave
    state: State
    cause: str


class Branching:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.detours: list[Detour] = []

    def decide(self, status: Status) -> Status:
        """An unknown status is the user's answer, if there is one."""
        shell = self.shell
        if isinstance(status, int) or UNASKED not in shell.unknowns.questions(status):
            return status
        answer = shell.asking(status, shell.source + TRUE_OR_FALSE)
        if shell.unknowns.whole(answer):
            return answer
        if answer.lower() not in ("true", "false"):
            raise shell.error(f"the answer for {shell.source} must be true or false")
        return int(answer.lower() == "false")

    def choose(self, status: Status, yes: Action, no: Action) -> Status:
        if isinstance(status := self.decide(status), int):
            return no() if status else yes()
        shell = self.shell
        starts = [shell.copy_of_state(), shell.state]
        ended: list[tuple[State, Status]] = []
        left: list[Detour] = []
        for shell.state, branch in zip(starts, (yes, no), strict=True):
            shell.unsure += 1
            try:
                outcome = branch()
                ended.append((shell.state, outcome))
            except Leave as leave:
                left.append(Detour(leave, shell.state, status))
            finally:
                shell.unsure -= 1
        # A branch that exits is a guard: the launches after it are those of the other branch.
        going_on = [detour for detour in left if detour.leave.kind != "exit"]
        if not ended:
            last, shell.state, _ = (going_on or left).pop()
            self.detours += going_on
            raise last
        self.detours += going_on
        shell.state, outcome = ended[0]
        if len(ended) == 1:
            return outcome
        shell.state = merged(shell, shell.state, ended[1][0], status)
        return outcome if outcome == ended[1][1] else shell.unknowns.derived(status)

    @contextmanager
    def rejoining(self, kind: str) -> Iterator[list[Detour]]:
        """At its end, merges the detours of this kind, which the list then holds."""
        shell, start = self.shell, len(self.detours)
        rejoined: list[Detour] = []
        try:
            yield rejoined
        finally:
            own, self.detours[start:] = self.detours[start:], []
            for detour in own:
                if detour.leave.kind != kind:
                    self.detours.append(detour)
                else:
                    shell.state = merged(shell, shell.state, detour.state, detour.cause)
                    rejoined.append(detour)
