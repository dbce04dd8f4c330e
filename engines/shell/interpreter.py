"""Follows a script's control flow."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from engines.shell import conditions, syntax, variables
from engines.shell.branching import Branching
from engines.shell.commands import redirects, simple
from engines.shell.expanding import words
from engines.shell.limits import Budget
from engines.shell.shell import Action, Assumptions, Leave, Shell, Status
from engines.shell.state import Sink, State
from engines.shell.syntax import Node
from engines.shell.unknowns import is_known

_CONDITIONS = (syntax.Simple, syntax.Test, syntax.Calculation)
_CAN_FAIL = (*_CONDITIONS, syntax.Pipeline, syntax.Subshell)
_MOST_FORCED = 8  # times for one condition, or a loop that waits on it would never end


class Interpreter(Shell):
    def __init__(self, state: State, assumptions: Assumptions, budget: Budget) -> None:
        super().__init__(state, assumptions, budget)
        self._branching = Branching(self)
        self._forced = Counter[str]()

    def run(self, node: Node) -> Status:
        self.budget.spend()
        doubts, guesses = len(self.report.doubts), self.guesses
        status = self._status_of(node)
        is_uncertain = self.guesses > guesses or isinstance(status, str)
        if is_uncertain and self.testing and isinstance(node, _CONDITIONS):
            status = self._fork(node.source, status)
        self.state.status = status
        is_fatal = "errexit" in self.state.options and not self.testing
        if is_fatal and status and isinstance(status, int) and isinstance(node, _CAN_FAIL):
            with self._guarded(doubts):
                raise self.exit(status)
        return status

    def call(self, body: Node, arguments: list[str] | None) -> Status:
        outer = self.state.arguments, self.state.shifted
        if arguments is not None:
            self.state.shifted = self.forwarded(arguments)
            self.state.arguments = tuple(arguments)
        with self._branching.rejoining("return") as early, self.budget.deeper():
            try:
                status = self.run(body)
            except Leave as leave:
                if leave.kind != "return":
                    raise
                status = leave.status
        if arguments is not None:
            self.state.arguments, self.state.shifted = outer
        causes = [detour.cause for detour in early if detour.leave.status != status]
        return self.unknowns.derived(*causes) if causes else status

    def apart(self, action: Action, state: State | None = None) -> Status:
        known = len(self._branching.detours)
        try:
            return super().apart(action, state)
        finally:
            del self._branching.detours[known:]

    def _fork(self, source: str, status: Status) -> Status:
        self.report.forks.setdefault(source, status if isinstance(status, int) else None)
        self._forced[source] += 1
        is_fresh = self._forced[source] <= _MOST_FORCED
        return self.assumptions.forced.get(source, status) if is_fresh else status

    def _status_of(self, node: Node) -> Status:
        if isinstance(node, syntax.Simple | syntax.Test | syntax.Calculation):
            self.budget.where, self.source = node.where, node.source
        match node:
            case syntax.Simple():
                return simple.run(self, node)
            case syntax.Block(nodes):
                status: Status = 0
                for each in nodes:
                    status = self.run(each)
                return status
            case syntax.Test(written):
                return conditions.of_brackets(self, written)
            case syntax.Calculation(expression):
                value = self.assuming(words.calculate(self, expression, node.source))
                return int(value == "0") if is_known(value) else value
            case syntax.Subshell(body, is_background):
                placement = self.state.placement
                if is_background:
                    placement = placement._replace(is_background=True)
                with self.setting(placement=placement):
                    return self.apart(partial(self.run, body))
            case syntax.Not(body):
                status = self._test(body)
                return int(not status) if isinstance(status, int) else self._negated(status)
            case syntax.Redirected(body, redirections):
                return redirects.applied(self, redirections, partial(self.run, body))
            case syntax.Pipeline(stages):
                return self._pipeline(stages)
            case syntax.Chain():
                return self._chain(node)
            case syntax.If():
                return self._if(node, 0, len(self.report.doubts))
            case syntax.While():
                return self._loop(node.where, (partial(self._while_turn, node) for _ in count()))
            case syntax.For():
                self.budget.where, self.source = node.where, f"for {node.name}"
                items = words.fields(self, node.words)
                return self._loop(node.where, (partial(self._for_turn, node, i) for i in items))
            case syntax.Case():
                self.budget.where, doubts = node.where, len(self.report.doubts)
                with self._testing():
                    subject = self.assuming(words.text(self, node.subject))
                with self._guarded(doubts):
                    return self._case(subject, node.arms)
            case syntax.Function(name, body):
                self.budget.copied(len(self.state.functions))
                self.state.functions = {**self.state.functions, name: body}
                return 0

    @contextmanager
    def _testing(self) -> Iterator[None]:
        self.testing += 1
        try:
            yield
        finally:
            self.testing -= 1

    def _test(self, node: Node) -> Status:
        with self._testing():
            return self.run(node)

    def _negated(self, status: str) -> Status:
        decided = self._branching.decide(status)
        return int(not decided) if isinstance(decided, int) else decided

    @contextmanager
    def _guarded(self, first_doubt: int) -> Iterator[None]:
        outer, self.prechecks = self.prechecks, self.report.doubts[first_doubt:] or self.prechecks
        self.budget.copied(len(self.prechecks))
        try:
            yield
        finally:
            self.prechecks = outer

    def _pipeline(self, stages: list[Node]) -> Status:
        stdin, pipe, failure = self.state.stdin, self.state.pipe, list[Status]()
        for stage in stages[:-1]:
            onward: Sink = []
            sinks = onward, self.state.sinks[1]
            with self.setting(stdin=stdin, pipe=pipe, sinks=sinks), self.capturing() as output:
                failure += filter(None, [self.apart(partial(self.run, stage))])
            stdin, pipe = output[0], onward
        with self.setting(stdin=stdin, pipe=pipe):
            status = self.apart(partial(self.run, stages[-1]))
        return (
            failure[-1] if failure and not status and "pipefail" in self.state.options else status
        )

    def _chain(self, chain: syntax.Chain) -> Status:
        doubts = len(self.report.doubts)
        status = self._test(chain.first)
        for index, (operator, node) in enumerate(chain.rest, 1):
            go = partial(self.run if index == len(chain.rest) else self._test, node)
            stay = partial(int, status if isinstance(status, int) else operator == "&&")
            with self._guarded(doubts):
                status = self._branching.choose(
                    status, *((go, stay) if operator == "&&" else (stay, go))
                )
        return status

    def _if(self, node: syntax.If, start: int, doubts: int) -> Status:
        for index in range(start, len(node.branches)):
            condition, body = node.branches[index]
            status = self._test(condition)
            if isinstance(status, str) or not status:
                others = partial(self._if, node, index + 1, doubts)
                with self._guarded(doubts), self.budget.deeper():
                    return self._branching.choose(status, partial(self.run, body), others)
        with self._guarded(doubts):
            return self.run(node.otherwise)

    def _case(self, subject: str, arms: list[syntax.Arm], *, falls: bool = False) -> Status:
        for index, arm in enumerate(arms):
            self.budget.spend(len(arm.patterns) / 2)
            truths = [
                conditions.matches(self, subject, words.pattern(self, p)) for p in arm.patterns
            ]
            if falls or any(truths):
                status = 0 if falls or True in truths else self.unknowns.derived(*map(str, truths))
                rest = arms[index + 1 :]
                taken = partial(self._arm, subject, arm, rest)
                with self.budget.deeper():
                    return self._branching.choose(status, taken, partial(self._case, subject, rest))
        return 0

    def _arm(self, subject: str, arm: syntax.Arm, rest: list[syntax.Arm]) -> Status:
        status = self.run(arm.body)
        return status if arm.ending == ";;" else self._case(subject, rest, falls=arm.ending == ";&")

    def _loop(self, where: str, turns: Iterator[Action]) -> Status:
        status: Status = 0
        self.loops += 1
        with self._branching.rejoining("break"):
            try:
                for number, turn in enumerate(turns):
                    self.budget.allow_turn(number, where)
                    status = turn()
            except Leave as leave:
                self._pass_on(leave, "break")
                return leave.status
            finally:
                self.loops -= 1
        return status

    def _body(self, body: Node) -> Status:
        with self._branching.rejoining("continue"):
            try:
                return self.run(body)
            except Leave as leave:
                self._pass_on(leave, "continue")
                return 0

    def _pass_on(self, leave: Leave, kind: str) -> None:
        """Raises, unless the current loop is the one that `leave` is meant for."""
        if kind == "break" and leave.loops > 1:
            leave.loops -= 1
        elif leave.kind == kind and leave.loops == 1:
            return
        raise leave

    def _for_turn(self, loop: syntax.For, item: str) -> Status:
        self.budget.where = loop.where
        variables.assign(self, loop.name, item)
        if (
            (unknown := self.unknowns.whole(item))
            and self.unknowns.may_be_many(item)
            and unknown.assumed is None
        ):
            return self._branching.choose(item, partial(self._body, loop.body), int)
        return self._body(loop.body)

    def _while_turn(self, loop: syntax.While) -> Status:
        def turn() -> Status:
            status = self._body(loop.body)
            self._test(loop.step)
            return status

        detours, doubts = len(self._branching.detours), len(self.report.doubts)
        launches, steps, guesses = len(self.report.launches), len(self.report.steps), self.guesses
        condition = self._branching.decide(self._test(loop.condition))
        may_be_waiting = any(doubt.startswith("/") for doubt in self.report.doubts[doubts:])
        before = self.copy_of_state() if may_be_waiting else None
        status = self._branching.choose(condition, turn, int)
        if before and (before.scopes, before.files) == (self.state.scopes, self.state.files):
            raise Leave("break")  # the file that it waits for will appear
        # If it may have ended, one turn has shown what it changes.
        may_have_left = any(d.leave.kind != "continue" for d in self._branching.detours[detours:])
        # One that starts training again whenever it ends has shown its launch.
        restarts = len(self.report.launches) > launches and _is_endless(loop.condition)
        sleeps = any(step.command.source.startswith("sleep") for step in self.report.steps[steps:])
        polls = sleeps and self.guesses > guesses and len(self.report.launches) == launches
        if condition or restarts or polls or (may_have_left and not _is_counting(loop.condition)):
            raise Leave("break")
        return status


def _is_endless(condition: Node) -> bool:
    return getattr(condition, "source", "") in ("true", ":", "[ 1 ]", "((1))")


def _is_counting(condition: Node) -> bool:
    if isinstance(condition, syntax.Simple):
        return condition.source.startswith("[")
    return isinstance(condition, syntax.Calculation | syntax.Test)
