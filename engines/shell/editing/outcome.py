"""What a script does, in a form that two readings can be compared by."""

from collections.abc import Callable, Iterable, Mapping
from itertools import filterfalse
from typing import NamedTuple

from engines.shell.launches import Launch
from engines.shell.script import trainings
from engines.shell.shell import Shell
from engines.shell.state import Options, flattened

Words = tuple[str, ...]


class Started(NamedTuple):
    """One launch. Its texts are `Unknowns.comparable`."""

    program: Words
    args: Words
    env: Mapping[str, str]
    wrapper: Words
    options: Mapping[str, Options]  # of torchrun, srun, sbatch and the other launchers
    places: Words  # its folder, and where its output goes
    is_swift: bool


class Outcome(NamedTuple):
    launches: list[Started]
    others: list[Words]  # the other programs that it runs
    queries: list[Words]  # and those that it runs for their output
    includes: list[str]

    def differs_only_in(self, before: "Outcome", rest: Callable[[Started], Started]) -> bool:
        """In what `rest` leaves out. A value that is replaced takes its queries with it."""
        now, then = self._without(rest), before._without(rest)
        is_same = now._replace(queries=[]) == then._replace(queries=[])
        return is_same and {*now.queries} <= {*then.queries}

    def _without(self, rest: Callable[[Started], Started]) -> "Outcome":
        """Nor the strings, such as an exported $ARGS, that carry flags."""

        def kept(words: Words) -> Words:
            return tuple(filterfalse(_carries, words))

        def apart(launch: Started) -> Started:
            env = {name: text for name, text in launch.env.items() if not _carries(text)}
            return launch._replace(env=env, wrapper=kept(launch.wrapper))

        launches = [apart(rest(launch)) for launch in self.launches]
        return Outcome(
            launches, [*map(kept, self.others)], [*map(kept, self.queries)], self.includes
        )


def _carries(text: str) -> bool:
    """Or did, before its last flag was removed."""
    words = text.split()
    return not words or (words != [text] and any(word.startswith("--") for word in words))


def of(shell: Shell) -> Outcome:
    own = trainings(shell)
    ids = set(map(id, own))
    beside = [each.command for each in shell.report.launches if id(each) not in ids]
    calls = [*shell.report.calls, *([each.script, *each.args] for each in beside)]
    return Outcome(
        [started(shell, launch) for launch in own],
        [_words(shell, call) for call in calls],
        [_words(shell, call) for call in shell.report.queries],
        [include.path for include in shell.report.includes],
    )


def started(shell: Shell, launch: Launch) -> Started:
    command, placement, comparable = launch.command, launch.placement, shell.unknowns.comparable
    tables = {launcher.name: launcher.options for launcher in placement.launchers}
    tables |= {"torchrun": command.torchrun} if command.torchrun is not None else {}
    tables |= {"srun": placement.srun} if placement.srun is not None else {}
    tables |= {"sbatch": placement.sbatch} if placement.sbatch is not None else {}
    return Started(
        _words(shell, (*command.python, command.script)),
        _words(shell, command.args),
        {name: comparable(text) for name, text in {**launch.inherited, **launch.env}.items()},
        _words(shell, placement.wrapper),
        {
            program: {name: text and comparable(text) for name, text in options.items()}
            for program, options in tables.items()
        },
        _words(shell, (launch.cwd, *flattened(launch.sinks[0]), *flattened(launch.sinks[1]))),
        launch.is_swift,
    )


def _words(shell: Shell, words: Iterable[str]) -> Words:
    return tuple(map(shell.unknowns.comparable, words))
