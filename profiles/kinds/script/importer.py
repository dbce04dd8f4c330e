"""A bash or sbatch script as one profile for each launch."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines.errors import UserError
from engines.jobs import sweep
from engines.jobs.script import TRAP
from engines.masking import Masker, is_secret
from engines.shell import arguments, files, reading, script
from engines.shell.commands.vllm import mode_of
from engines.shell.limits import ScriptError
from engines.shell.shell import Assumptions, Shell
from engines.vllm.commands import as_plain_calls
from profiles.core import exporting
from profiles.document.document import FORMAT
from profiles.document.fields import require_text
from profiles.document.values import Number, Values
from profiles.importing import credentials, exported, launches
from profiles.importing.results import Import, Imported
from profiles.importing.writing import names_for

_LONGEST_NOTE = 200
_MOST_NOTES = 200
_MOST_FORKS = 16
_A_SWEEP_DOES = ("mkdir", "tee")


def read(path: Path, variables: Mapping[str, str]) -> Import:
    _check(variables)
    text = files.read_text(path)
    if values := exporting.carried(path, files.with_unix_line_ends(text)):
        (name,) = names_for(path, 1)
        return Import([Imported(name, str(path), values, "", (), {}, None, [])], [])
    if sweep.is_in(text := as_plain_calls(text)):
        raise UserError(
            f"{path} holds a sweep of moetui's that cannot be read back: run it as it is"
        )
    ours = exported.recognise(text)  # whose carriage returns, if any, are in values
    if ours is None:
        ours = exported.recognise(text := files.with_unix_line_ends(text))
    assumptions, own = (
        Assumptions(variables, is_exported=bool(ours)),
        path.absolute().parent.resolve(),
    )
    if ours:
        assumptions = replace(assumptions, cwd=str(own))
    shell = script.follow(path, ours.text if ours else text, assumptions, own)
    if not (found := shell.report.launches):
        raise UserError(why_none(path, shell))
    if all(mode_of(each.command) for each in found):
        from profiles.kinds.vllm import import_script  # which a training script does without

        profiles = import_script.imported(path, text, shell, ours)
        return _finished(profiles, shell, ours is not None, done_anyway=_A_SWEEP_DOES)
    for each in found:
        if mode_of(each.command):
            shell.note("vLLM, which this script starts beside its training", each.where)
    found = [each for each in found if not mode_of(each.command)]
    for each in found if ours is None else []:
        if cause := launches.beyond_a_profile(each):
            return _by_reference(path, variables, f"{each.where}: a profile cannot hold {cause}")
    if ours is None and (cause := _resumes_by_itself(path, text, shell)):
        return _by_reference(path, variables, cause)
    names = names_for(path, len(found))
    profiles = [
        launches.imported(n, each, shell, ours) for n, each in zip(names, found, strict=True)
    ]
    return _finished(profiles, shell, ours is not None)


def _finished(
    profiles: list[Imported], shell: Shell, is_exported: bool, done_anyway: tuple[str, ...] = ()
) -> Import:
    if not is_exported:
        profiles = [credentials.left_in_place(each, shell) for each in profiles]
    return Import(profiles, _left_out(shell, is_exported, done_anyway))


def _resumes_by_itself(path: Path, text: str, shell: Shell) -> str | None:
    """Whether it loads a checkpoint depends on a file that may be there when the job runs."""

    def loads(each: Shell) -> list[list[list[str]]]:
        groups = (arguments.groups_of(launch.command.args) for launch in each.report.launches)
        return [
            [[*map(each.unknowns.comparable, g.words)] for g in own if g.name == "load"]
            for own in groups
        ]

    is_named = any("--load" in each for each in shell.report.texts.values())
    for source, status in [*shell.report.forks.items()][-_MOST_FORKS:] if is_named else ():
        with suppress(ScriptError):
            flipped = replace(shell.assumptions, forced={source: int(not status)})
            other = reading.follow_once(path, text, flipped) if status is not None else shell
            if other.report.launches and loads(other) != loads(shell):
                where = shell.report.launches[0].where
                return f"{where}: a profile cannot hold a --load that depends on {source}"
    return None


def _by_reference(path: Path, variables: Mapping[str, str], cause: str) -> Import:
    values: Values = {("format",): Number(FORMAT), ("source",): os.path.abspath(path)}  # noqa: PTH100
    values |= {("vars", name): text for name, text in variables.items()}
    (name,) = names_for(path, 1)
    note = f"{cause}, so this one names the script as its source and holds only edits"
    notes = [note, *(f"{path}: {credentials.held(n)}" for n in variables if is_secret(n))]
    return Import([Imported(name, str(path), values, "", (), {}, None, [])], notes)


def _check(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*|[1-9][0-9]{0,2}", name):
            raise UserError(f"--var {name}: expected a variable's name, or a number from 1 to 999")
        require_text(value)


def why_none(path: Path, shell: Shell) -> str:
    report = shell.report
    for name, where, source, *_ in report.unknown_programs[:1]:
        return f"{where}: what is run comes from {source}; give it with --var {name}=VALUE"
    if report.exited_at:
        return (
            f"{report.exited_at}: the script exits here, before any launch; --var may change that"
        )
    unread = [f"\n{note.where}: {note.text}" for note in report.notes if note.is_unread]
    return f"{path}: found no launch of training or of vLLM" + "".join(unread[:5])


def _left_out(shell: Shell, is_exported: bool, done_anyway: tuple[str, ...]) -> list[str]:
    report = shell.report
    for name, where in report.empty.items():
        if name not in report.assigned:
            shell.note(f"${name}, which is empty unless --var {name}=VALUE sets it", where)
    values = [pair for launch in report.launches for pair in launch.env.items()]
    values += [(name, v.text or "") for name, v in shell.state.scopes[0].items()]
    mask = Masker([*os.environ.items(), *shell.assumptions.answers.items(), *values])
    notes = [
        (note.where, note.text)
        for note in report.notes
        if note.program not in done_anyway and not (is_exported and note.call == TRAP)
    ]
    notes.sort(key=lambda note: _position(note[0]))
    if more := notes[_MOST_NOTES:]:
        notes[_MOST_NOTES:] = [(more[0][0], f"this, and {len(more) - 1:,} more")]
    # Masked first, since a secret that is cut short is no longer recognised.
    return [f"{where}: {_one_line(mask(text[: 20 * _LONGEST_NOTE]))}" for where, text in notes]


def _one_line(text: str) -> str:
    line = " ".join(text.replace("\\\n", " ").split())
    return line[:_LONGEST_NOTE] + "..." * (len(line) > _LONGEST_NOTE)


def _position(where: str) -> tuple[str, int]:
    file, _, line = where.rpartition(":")
    return file, int(line)
