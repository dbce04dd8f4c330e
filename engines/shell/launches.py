"""Tells a command that starts training from any other, and takes it apart."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from engines.shell.state import Placement, Sink
from engines.shell.syntax import Simple

_PYTHON = re.compile(r"python[0-9.]*")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_TORCHRUN_SWITCHES = "standalone module no-python run-path use-env virtual-local-rank".split()
_TORCHRUN_SHORT = {"-m": "--module", "-r": "--redirects", "-t": "--tee"}
_TORCHRUN_ABBREVIATED = "nnodes nproc-per-node node-rank master-addr master-port".split()
_TRAINER = re.compile(r"(?:pre|post)train|(?:train|finetune)(?:\.py|_(?!token|sp))")
_TOOL = re.compile(
    r"(?:convert|preprocess|merge|estimat|calc|report|plot)[^/]*$|(?:^|/)tools/[^/]*$|tools/checkpoint"
)
_TRAINING_FLAG = re.compile(
    r"--(?:num.layers|(?:micro|global).batch.size|train.iters|actor.num.nodes)(?:=|$)"
)
_SWIFT_VERBS = ("pt", "sft", "rlhf")


class Command(NamedTuple):
    python: tuple[str, ...]  # the interpreter and its options, or torchrun's own program
    torchrun: Mapping[str, str | None] | None  # a switch has None, and a missing value is empty
    script: str
    args: tuple[str, ...]


class Step(NamedTuple):
    """A simple command, and the words that each of its own expanded to."""

    command: Simple
    fields: list[list[str]]


class Launch(NamedTuple):
    command: Command
    where: str
    env: Mapping[str, str]  # what the script exports
    cwd: str
    setup: tuple[str, ...]
    placement: Placement
    inherited: Mapping[str, str]  # the rest of its environment, as far as it is known
    callers: tuple[Step, ...]
    steps_before: int
    sinks: tuple[Sink, Sink]

    @property
    def is_swift(self) -> bool:
        """ms-swift spells flags with underscores, and gives switches a value."""
        return program_name(self.command.python[0]) == "megatron"


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(program_name(word)))


def under_torchrun(words: Sequence[str]) -> Command | None:
    if program_name(words[0]) == "torchrun":
        return _torchrun(words[:1], words[1:])
    end = _end_of_python_options(words)
    if list(words[end : end + 2]) in (["-m", module] for module in _TORCHRUN_MODULES):
        return _torchrun(words[:end], words[end + 2 :])
    return None


def under_python(words: Sequence[str]) -> Command | None:
    end = _end_of_python_options(words)
    if end >= len(words) or words[end] in ("-", "-c"):
        return None
    return Command(tuple(words[:end]), None, words[end], tuple(words[end + 1 :]))


def as_module(command: Command) -> Command:
    """With the module of `python -m` as its script."""
    if command.script != "-m" or not command.args:
        return command
    return Command((*command.python, "-m"), None, command.args[0], command.args[1:])


def under_swift(words: Sequence[str]) -> Command | None:
    if program_name(words[0]) == "megatron" and "".join(words[1:2]) in _SWIFT_VERBS:
        return Command((words[0],), None, words[1], tuple(words[2:]))
    return None


def is_training(command: Command) -> bool:
    """Plain Python also runs a script's helpers, so go by the name and the flags."""
    if _TRAINER.match(program_name(command.script)):
        return True
    return not is_a_tool(command.script) and has_training_flags(command.args)


def is_a_tool(script: str) -> bool:
    return bool(_TOOL.search(script)) and not _TRAINER.match(program_name(script))


def has_training_flags(words: Sequence[str]) -> bool:
    return any(map(_TRAINING_FLAG.match, words))


def _end_of_python_options(words: Sequence[str]) -> int:
    at = 1
    while at < len(words) and re.fullmatch(r"-(?:[bBdEiIOPqsSuv]+|[WX].*)", words[at]):
        at += 2 if words[at] in ("-W", "-X") else 1
    return at


def _torchrun(program: Sequence[str], words: Sequence[str]) -> Command | None:
    options: dict[str, str | None] = {}
    at = 0
    while at < len(words) and words[at].startswith("-"):
        option, equals, value = _TORCHRUN_SHORT.get(words[at], words[at]).partition("=")
        name = _in_full(option.lstrip("-").replace("_", "-"))
        at += 1
        if not name:
            break
        following = words[at] if at < len(words) else "--"
        if not equals and name in _TORCHRUN_SWITCHES:
            options[name] = None
        elif equals or following.startswith("--") or following.endswith(".py"):
            options[name] = value if equals or name in _TORCHRUN_ABBREVIATED else None
        else:
            options[name] = following
            at += 1
    if at >= len(words):
        return None
    return Command(tuple(program), options, words[at], tuple(words[at + 1 :]))


def _in_full(name: str) -> str:
    """torchrun takes any unambiguous start of an option, as in `--nproc`."""
    matches = [full for full in _TORCHRUN_ABBREVIATED if full.startswith(name)]
    return matches[0] if len(matches) == 1 else name
