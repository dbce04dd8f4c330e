"""All that a running shell holds, in a form that is cheap to copy for a subshell or a branch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from engines.shell.syntax import Node

Key = int | str
Array = Mapping[Key, str]
Options = Mapping[str, str | None]  # of sbatch or srun, by long name; a switch has None


class Variable(NamedTuple):
    value: str | Array | None = None  # None if it is only declared
    attributes: str = ""  # the letters of `declare`, and `e` if it came from the environment
    for_the_job: str | None = None  # the value with its references to unset variables kept

    @property
    def text(self) -> str | None:
        if self.value is None or isinstance(self.value, str):
            return self.value
        return self.value.get("0" if "A" in self.attributes else 0)

    @property
    def array(self) -> Array:
        return {0: self.value} if isinstance(self.value, str) else self.value or {}

    def keys(self) -> list[Key]:
        """In bash's order, which decides the order of a sweep's launches."""
        if "A" in self.attributes:
            return sorted(self.array, key=_bucket, reverse=True)[::-1]  # in a bucket, newest first
        return sorted(self.array)


def _bucket(key: Key) -> int:
    """Bash keeps 1,024 buckets, and hashes signed characters with FNV-1."""
    code = 2166136261
    for byte in str(key).encode(errors="replace"):
        code = (code * 16777619 ^ (byte - 256 * (byte > 127))) & 0xFFFFFFFF
    return code % 1024


class Launcher(NamedTuple):
    """A program that starts several copies of a command."""

    name: str
    options: Options
    hosts: str | None = None  # the text of its host file or configuration


class Placement(NamedTuple):
    """What a command runs under."""

    sbatch: Options | None = None
    srun: Options | None = None
    wrapper: tuple[str, ...] = ()
    launchers: tuple[Launcher, ...] = ()  # the outermost first
    pbs: Options | None = None
    container: str = ""  # the program that starts it
    entered: tuple[str, int] | None = None  # the folder, and the count of set-up lines, outside it
    mounts: tuple[tuple[str, str], ...] = ()  # a folder in the container, and the host's
    remote: str = ""  # the program that reaches other hosts, such as ssh
    is_submitted: bool = False  # by the script's own call of sbatch or qsub
    is_background: bool = False

    def on_host(self, path: str) -> str:
        for inside, outside in sorted(self.mounts, reverse=True):
            if path == inside or path.startswith(f"{inside}/"):
                return outside + path[len(inside) :]
        return path


# Where output ends up: files by path, and nested lists. A pipe's is filled by its reader.
Sink: TypeAlias = list["str | Sink"]
OWN_OUTPUT = "/dev/stdout"


@dataclass
class State:
    cwd: str
    script: str  # $0
    file: str  # $BASH_SOURCE
    scopes: list[dict[str, Variable]] = field(default_factory=lambda: [{}])
    functions: Mapping[str, Node] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    shifted: int | None = None  # None unless the arguments are the user's, who may have more
    options: frozenset[str] = frozenset()  # of `set` and `shopt`
    status: int | str = 0  # a mark if it is unknown
    stdin: str | None = None  # None for the terminal
    stdout: str | None = None  # None if nothing reads it
    files: Mapping[str, str] = field(default_factory=dict)  # those that the script would write
    folders: tuple[str, ...] = ()  # of `pushd`
    setup: tuple[str, ...] = ()
    placement: Placement = field(default_factory=Placement)
    sinks: tuple[Sink, Sink] = ([OWN_OUTPUT], [OWN_OUTPUT])  # of output, and of errors
    pipe: Sink | None = None  # that feeds the command
    sourcing: tuple[str, ...] = ()  # the rest of $BASH_SOURCE
    unread: str = ""  # something that may have set any variable

    def copy(self) -> "State":
        return replace(self, scopes=[scope.copy() for scope in self.scopes])

    def scope_of(self, name: str) -> dict[str, Variable]:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope
        return self.scopes[0]

    def variable(self, name: str) -> Variable:
        return self.scope_of(name).get(name, _UNSET)

    def visible(self) -> dict[str, Variable]:
        return {name: variable for scope in self.scopes for name, variable in scope.items()}


_UNSET = Variable()


def flattened(sink: Sink) -> list[str]:
    """Each file once."""
    names: dict[str, None] = {}
    waiting, seen = [sink], {id(sink)}
    while waiting:
        for each in waiting.pop(0):
            if isinstance(each, str):
                names[each] = None
            elif id(each) not in seen:
                seen.add(id(each))
                waiting.append(each)
    return [*names]
