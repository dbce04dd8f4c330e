"""`moetui --version` and `moetui completion`."""

import importlib.metadata
from argparse import Namespace

from tui_app.cli import output, parser

# The names are filtered by moetui, since `compgen -W` would expand what a file's name holds.
_FUNCTIONS = {
    "bash": """
_moetui_profiles() { compgen -f -- "$1"; moetui completion bash --profiles="$1"; }
_moetui_jobs() { compgen -f -- "$1"; moetui completion bash --jobs="$1"; }
""",
    "zsh": """
_moetui_profiles() { compadd -- ${(f)"$(moetui completion zsh --profiles=)"}; _files }
_moetui_jobs() { compadd -- ${(f)"$(moetui completion zsh --jobs=)"}; _files }
""",
}


def version(args: Namespace) -> int:
    output.say(f"moetui {importlib.metadata.version('moetui')}")
    return output.FINE


def completion(args: Namespace) -> int:
    if args.profiles is not None:
        from profiles.document import store

        _offer([path.stem for path in (*store.saved(), *store.bundled())], args.profiles)
    elif args.jobs is not None:
        from engines.jobs import store as jobs

        _offer(jobs.ids(), args.jobs)
    else:
        print(_script(args.shell))
    return output.FINE


def _offer(names: list[str], typed: str) -> None:
    for name in sorted(names):
        if name.startswith(typed):
            output.say(name)


def _script(shell: str) -> str:
    import shtab

    profiles, jobs = (dict.fromkeys(_FUNCTIONS, f"_moetui_{what}") for what in ("profiles", "jobs"))
    sources = {"PROFILE": profiles, "FILE": profiles, "JOB": jobs, "DIR": shtab.DIRECTORY}
    whole, commands = parser.build()
    for command in commands.values():
        for action in command._actions:
            if source := sources.get(str(action.metavar)):
                action.complete = source  # type: ignore[attr-defined]  # where shtab looks
    return shtab.complete(whole, shell, preamble=_FUNCTIONS[shell])
