"""A bash or sbatch script as one profile for each launch."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from engines.errors import UserError
from engines.jobs import sweep
from engines.masking import Masker
from engines.shell import files, reading
from engines.shell.shell import Shell
from engines.vllm.commands import as_plain_calls
from engines.vllm.launches import lacks_a_size, mode_of
from profiles import exporting
from profiles.fields import require_text
from profiles.importing import exported, flags, launches
from profiles.importing.found import Import, Imported
from profiles.importing.writing import names_for

_LONGEST_NOTE = 200
_MOST_NOTES = 200
_A_SWEEP_DOES = ("mkdir ", "tee ")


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
    shell = reading.follow(
        path,
        ours.text if ours else text,
        variables,
        is_exported=bool(ours),
        lacks_values=_lacks_values,
    )
    if not (found := shell.report.launches):
        raise UserError(_why_none(path, shell))
    if all(mode_of(each.command) for each in found):
        from profiles.importing import vllm_scripts  # which a training script does without

        profiles = vllm_scripts.imported(path, text, shell, ours)
        return Import(profiles, _left_out(shell, ours is not None, done_anyway=_A_SWEEP_DOES))
    for each in found:
        if mode_of(each.command):
            shell.note("vLLM, which this script starts beside its training", each.where)
    found = [each for each in found if not mode_of(each.command)]
    names = names_for(path, len(found))
    profiles = [
        launches.imported(n, each, shell, ours) for n, each in zip(names, found, strict=True)
    ]
    return Import(profiles, _left_out(shell, ours is not None))


def _check(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*|[1-9][0-9]{0,2}", name):
            raise UserError(f"--var {name}: expected a variable's name, or a number from 1 to 999")
        require_text(value)


def _lacks_values(shell: Shell) -> bool:
    return any(
        flags.lacks_a_value(launch.command.args)
        or (lacks_a_size(launch.command) and not shell.report.inputs)
        or not launch.command.script
        or "" in (launch.command.torchrun or {}).values()
        or "" in (launch.placement.srun or {}).values()
        or "" in (launch.placement.sbatch or {}).values()
        for launch in shell.report.launches
    )


def _why_none(path: Path, shell: Shell) -> str:
    report = shell.report
    for name, where, source, *_ in report.unknown_programs[:1]:
        return f"{where}: what is run comes from {source}; give it with --var {name}=VALUE"
    if report.exited_at:
        return (
            f"{report.exited_at}: the script exits here, before any launch; --var may change that"
        )
    unread = [f"\n{where}: {text}" for where, text in report.notes if "cannot be read" in text]
    ways = "by torchrun, or by Python with Megatron's flags, and none of vLLM"
    return f"{path}: found no launch {ways}" + "".join(unread[:5])


def _left_out(shell: Shell, is_exported: bool, done_anyway: tuple[str, ...] = ()) -> list[str]:
    report = shell.report
    for name, where in report.empty.items():
        if name not in report.assigned:
            shell.note(f"${name}, which is empty unless --var {name}=VALUE sets it", where)
    values = [pair for launch in report.launches for pair in launch.env.items()]
    values += [(name, v.text or "") for name, v in shell.state.scopes[0].items()]
    mask = Masker([*os.environ.items(), *shell.premises.answers.items(), *values])
    notes = [note for note in report.notes if not (is_exported and note[1] == "trap exit TERM")]
    notes = [note for note in notes if not note[1].startswith(done_anyway)]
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
