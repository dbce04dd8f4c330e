"""Recognises the commands that start vLLM, in a script that is being read."""

import re
from collections.abc import Sequence
from typing import Literal

from engines.shell.launches import Command, is_python, program_name, under_python
from engines.vllm import release
from engines.vllm.commands import split_flags
from engines.vllm.models import FLAG_OF

MODULE = "vllm.entrypoints.cli.main"
_OLD_SERVER = "vllm.entrypoints.openai.api_server"
_BENCHMARK = re.compile(r"benchmark_throughput.*\.py")
_IMAGE = re.compile(r"(?:[\w.:-]+/)*vllm/vllm-openai[\w-]*(?:[:@].+)?")
_OWN = "vllm"


def recognise(argv: Sequence[str]) -> Command | None:
    """Its `script` is the benchmark's file, or else `vllm`, however that was started."""
    command: Command | None = None
    if program_name(argv[0]) == _OWN:
        command = Command((argv[0],), None, _OWN, tuple(argv[1:]))
    elif is_python(argv[0]) and (command := under_python(argv)) and command.script == "-m":
        module, *args = command.args or [""]
        if module in (MODULE, _OLD_SERVER):
            verb = ["serve"] * (module == _OLD_SERVER)
            command = command._replace(script=_OWN, args=(*verb, *args))
    return command if command and mode_of(command) else None


def mode_of(command: Command) -> Literal["sweep", "serve", "load"] | None:
    if command.torchrun is not None:
        return None
    if command.script != _OWN:
        return "sweep" if _BENCHMARK.fullmatch(program_name(command.script)) else None
    if command.args[:2] == ("bench", "throughput"):
        return "sweep"
    if command.args[:2] == ("bench", "serve"):
        return "load"
    return "serve" if command.args[:1] == ("serve",) else None


def lacks_a_size(command: Command) -> bool:
    """Or its model, as when the script was not given an argument."""
    if not mode_of(command):
        return False
    options = split_flags(arguments_of(command))[0]
    return not all(any(options[flag]) for flag in FLAG_OF.values() if flag in options)


def script_of(command: Command) -> str | None:
    return None if command.script == _OWN else command.script


def arguments_of(command: Command) -> list[str]:
    """With the model behind `--model`, where `vllm serve` takes it bare."""
    if command.script != _OWN or mode_of(command) != "serve":
        return [*command.args[2 * (command.script == _OWN) :]]
    args, at = command.args[1:], 0
    while at < len(args) and args[at].startswith("-"):
        spelling, equals, _ = args[at].partition("=")
        flag = release.newest().flag(spelling.replace("_", "-"))
        if not flag or flag.name == "model" or (flag.nargs not in "01" and not equals):
            return [*args]
        at += 1 + (flag.nargs == "1" and not equals)
    return ["--model", args[at], *args[:at], *args[at + 1 :]] if args[at:] else [*args]


def spelled_out(argv: list[str]) -> list[str]:
    """vLLM's image starts a server by itself. The same command, with that written out."""
    words = argv if program_name(argv[0]) in ("docker", "podman") else []
    at = next((at for at, word in enumerate(words) if _IMAGE.fullmatch(word)), 0)
    if "run" not in argv[:at] or any(word.startswith("--entrypoint") for word in argv[:at]):
        return argv
    return [*argv[:at], "--entrypoint=", argv[at], _OWN, "serve", *argv[at + 1 :]]
