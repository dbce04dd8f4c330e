"""Programs other than srun that start several copies of a command, and what they hand to it."""

import json
import re
from contextlib import suppress
from itertools import pairwise

from engines.shell import files, variables
from engines.shell.launches import is_python, program_name
from engines.shell.shell import Shell
from engines.shell.state import Launcher, Options, Variable

MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "aprun", "horovodrun")
# These take the training script itself, as torchrun does.
_OF_PYTHON = ("deepspeed", "accelerate", "ft_launcher", "msrun", "torchrun", "colossalai")
_OF_TEXT = "bcprun"  # Base Command's, which takes its command as one word
_MODULES = {
    "deepspeed.launcher.runner": "deepspeed",
    "accelerate.commands.launch": "accelerate",
    "nvidia_resiliency_ext.fault_tolerance.launcher": "ft_launcher",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
}
_HOST_FILES = ("hostfile", "machinefile", "f", "H", "config-file")
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_SHARED = re.compile(r"x|g?env")


def name_of(argv: list[str]) -> str | None:
    name = program_name(argv[0])
    if is_python(name) and "-m" in argv[1:4]:
        return _MODULES.get((*argv, "")[argv.index("-m") + 1])
    is_ray = name == "ray" and argv[1:3] == ["job", "submit"]
    return name if is_ray or name in (*MPI, *_OF_PYTHON, _OF_TEXT) else None


def around_text(argv: list[str]) -> tuple[list[str], str] | None:
    """A launcher's own words, and the text that it hands to a shell."""
    for at, word in enumerate(argv[:-1] if program_name(argv[0]) == _OF_TEXT else []):
        if word in ("-c", "--cmd"):
            return [*argv[:at], *argv[at + 2 :]], argv[at + 1]
    return None


def takes_a_script(name: str) -> bool:
    return name in _OF_PYTHON


def takes_only_python(name: str, words: list[str]) -> bool:
    is_freed = name == "msrun" or not {"--no-python", "--no_python"}.isdisjoint(words)
    return takes_a_script(name) and not is_freed


def enter(shell: Shell, name: str, words: list[str]) -> None:
    """`words` are those between the launcher and the command that it runs."""
    pairs = _pairs(words)
    options: Options = dict(pairs)
    path = next(filter(None, map(options.get, _HOST_FILES)), None)
    launcher = Launcher(name, options, files.text_of(shell, path) if path else None)
    state = shell.state
    state.placement = state.placement._replace(launchers=(*state.placement.launchers, launcher))
    shares = name in (*MPI, _OF_TEXT)
    shared = [value for option, value in pairs if shares and _SHARED.fullmatch(option)]
    given = dict(entry.split("=", 1) for entry in shared if entry and "=" in entry)
    if name == "ray":  # its workers get nothing else of the submitter's
        state.scopes, given = [{}], _of_ray(options.get("runtime-env-json") or "")
    for variable, value in given.items():
        state.scopes[-1][variable] = Variable(variables.named(shell, variable, value), "x")


def _pairs(words: list[str]) -> list[tuple[str, str | None]]:
    pairs: list[tuple[str, str | None]] = []
    for word, following in pairwise([*words, "--"]):
        if match := _OPTION.fullmatch(word):
            value = None if following == "--" or _OPTION.fullmatch(following) else following
            pairs.append((match[1].replace("_", "-"), value if match[2] is None else match[2]))
    return pairs


def _of_ray(runtime: str) -> dict[str, str]:
    with suppress(ValueError, AttributeError, RecursionError):
        return {name: str(text) for name, text in json.loads(runtime).get("env_vars", {}).items()}
    return {}
