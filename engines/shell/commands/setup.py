"""Commands that change the shell itself: `source`, `eval`, and those kept as set-up lines."""

import re
import shlex

from engines.jobs.words import Expand, quote
from engines.shell import files, variables
from engines.shell.commands.builtins import absolute
from engines.shell.shell import Shell, Status
from engines.shell.unknowns import MARK

_SETS_UP = re.compile(
    r"(?:module|ml) (?!list|avail|show|spider)|(?:conda|mamba|micromamba) (?:de)?activate"
    r"|spack (?:load|unload|env activate)|pyenv (?:activate|shell)|workon "
    r"|umask [0-7]|ulimit -\w+ \S"
)
# Files that belong to an installation, whose effect depends on the machine.
_ACTIVATES = re.compile(
    r"(?:^|/)(?:activate|\.?bashrc|\.bash_profile|\.?profile|conda\.sh|mamba\.sh|setvars\.sh"
    r"|setup-env\.sh)$|^/(?:etc|usr/share)/|/Ascend/|/init/(?:ba)?sh$"
)
# Set-up lines run before `[env]`, but find their programs through these.
_LOOKED_IN = ("PATH", "MODULEPATH")


def keep(shell: Shell, argv: list[str]) -> bool:
    if not _SETS_UP.match(" ".join(argv[:4])):
        return False
    may_fail = argv[0] == "ulimit" and shell.testing  # as in `ulimit -n 65535 || true`
    _add(shell, argv, after=" || true" if may_fail else "")
    return True


def source(shell: Shell, arguments: list[str]) -> Status:
    if not arguments:  # a path that its user has yet to fill in, like a guard, is taken to pass
        shell.note(shell.source)
        return 0
    name, *given = arguments
    is_activation = bool(_ACTIVATES.search(name))
    script = None if is_activation else files.script_of(shell, name, "source")
    if script and not shell.unknowns.whole(script[0]):
        body, state = shell.parse(*script), shell.state
        with shell.setting(file=name, sourcing=(state.file, *state.sourcing)):
            return shell.call(body, given or None)
    path = absolute(shell, name) if "/" in name or not is_activation else name
    if is_activation:
        _add(shell, ["source", path, *given])
        return 0
    shell.state.unread = shell.unknowns.shown(name)
    shell.note(f"what {name} sets, since it cannot be read here", is_unread=True)
    if script is None:
        _add(shell, ["source", path, *given], before=f"[ ! -e {_shell_word(shell, path)} ] || ")
    return 0


def evaluate(shell: Shell, arguments: list[str]) -> Status:
    text = " ".join(arguments)
    unknown = shell.unknowns.whole(text.strip())
    if unknown and unknown.command.endswith(" hook"):
        _add(shell, ["eval", text.strip()])
    elif unknown and unknown.assumed is None:
        shell.state.unread = shell.unknowns.shown(shell.source)
        shell.note(shell.source)
    else:
        with shell.budget.deeper():
            return shell.run(shell.parse(text))
    return 0


def _add(shell: Shell, argv: list[str], *, before: str = "", after: str = "") -> None:
    if any(not (unknown.variable or unknown.command) for unknown in shell.unknowns.within(*argv)):
        shell.note(shell.source)
        return
    state, exported = shell.state, variables.exported(shell)
    shell.budget.copied(10 * (len(state.setup) + len(state.scopes[0])))
    for name in _LOOKED_IN:
        if name in exported and not shell.unknowns.questions(exported[name]):
            line = f"export {name}={_shell_word(shell, exported[name])}"
            state.setup += (line,) * (line not in state.setup)
    state.setup += (before + " ".join(_shell_word(shell, word) for word in argv) + after,)


def _shell_word(shell: Shell, text: str) -> str:
    pieces = []
    for chunk in filter(None, re.split(f"({MARK.pattern})", text)):
        if not (unknown := shell.unknowns.whole(chunk)):
            pieces.append(shlex.quote(chunk))
        elif unknown.command:
            pieces.append(f'"$({unknown.command})"')
        else:
            pieces.append(quote(Expand(f"${unknown.variable}")))
    return "".join(pieces) or "''"
