"""Tells a command that starts training from any other, and takes it apart."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from engines.shell.state import Placement

_PYTHON = re.compile(r"python[0-9.]*")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_TORCHRUN_SWITCHES = "standalone module no-python run-path use-env virtual-local-rank".split()
_TORCHRUN_SHORT = {"-m": "--module", "-r": "--redirects", "-t": "--tee"}
_TORCHRUN_ABBREVIATED = "nnodes nproc-per-node node-rank master-addr master-port".split()
_TRAINER = re.compile(r"(?:pre|post)train|(?:train|finetune)(?:\.py|_(?!token|sp))")
_TOOL = re.compile(r"convert|preprocess|merge|estimat|calc|report|plot|(?:^|/)tools/")
_TRAINING_FLAG = re.compile(r"--(?:num-layers|(?:micro|global)-batch-size|train-iters)(?:=|$)")


class Command(NamedTuple):
    python: tuple[str, ...]  # the interpreter and its options, or torchrun's own program
    torchrun: Mapping[str, str | None] | None  # a switch has None, and a missing value is empty
    script: str
    args: tuple[str, ...]


class Launch(NamedTuple):
    command: Command
    where: str
    env: Mapping[str, str]
    cwd: str
    setup: tuple[str, ...]
    placement: Placement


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


def is_training(command: Command) -> bool:
    """Plain Python also runs a script's helpers, so go by the name and the flags."""
    if _TRAINER.match(program_name(command.script)):
        return True
    return not _TOOL.search(command.script) and any(map(_TRAINING_FLAG.match, command.args))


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
