"""The job that runs a script, and the standalone script that `export` prints."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from engines import home
from engines.errors import UserError
from engines.jobs import folder as job_folder
from engines.jobs.plan import Batch, JobPlan
from engines.jobs.words import Word, quote
from engines.masking import hide_credentials, is_secret
from engines.shell import slurm
from engines.shell.commands.schedulers import asks_for_its_path
from engines.shell.editing import copies, outcome, standalone
from engines.shell.editing.copies import Copies
from engines.shell.editing.variables import with_answers
from engines.shell.launches import Launch
from engines.shell.script import Script, trainings
from engines.shell.shell import Include
from engines.shell.state import Placement
from profiles.kinds.script import edits, outputs, writing
from profiles.kinds.script.spec import ScriptSpec

_ORIGINALS = "files/original"
_ONLY_READ = ("cp", "cat", "chmod", "ls", "md5sum", "sha256sum", "rsync", "tar", "git")
# A descriptor that all its descendants inherit: the pipe stays open until the last has ended.
_UNTIL_ALL_END = '{{ {} 97>&1 >&98 98>&- | cat; }} 98>&1; exit "${{PIPESTATUS[0]}}"'


def plan(spec: ScriptSpec) -> JobPlan:
    """Raises UserError if an edit cannot be made to hold."""
    script, job_id = _with_all_edits(spec), job_folder.new_id()
    folder = home.jobs_folder() / job_id
    is_batch, is_followed = edits.is_batch(spec), not spec.opened.problem
    before = writing.originals(spec, script)
    # As they are on disk, some would not do: edited, changed since an earlier job, or with CRLF.
    stale = {path for path, text in script.texts.items() if not _is_on_disk(path, text)}
    direct = _Start(spec, script, folder / "files/edited", stale)
    if missed := [path for path in direct.copies.missed if before[path] != script.texts[path]]:
        raise UserError(
            f"the edits to {missed[0]} cannot be made to hold: moetui finds no safe way to put a"
            " copy in its place. Write them back to the file, with `moetui diff --write`."
        )
    kept = stale | {path for path in script.texts if _belongs_to_the_job(script, path, is_followed)}
    files = {f"{folder}/{_ORIGINALS}{path}": before[path] for path in kept} | direct.copies.files
    lines, warnings = [direct.line], []
    if is_batch and (watched := kept - stale - {script.file}):
        pinned = _Start(spec, script, folder / "files/as-submitted", kept)
        files |= pinned.copies.files
        tests = (shlex.join(["cmp", "-s", p, f"{folder}/{_ORIGINALS}{p}"]) for p in sorted(watched))
        notice = "moetui: files have changed since the submission; this runs them as they were"
        lines = [f"{' && '.join(tests)} && {direct.line}", f"echo '{notice}' >&2", pinned.line]
        warnings = [
            f"{path} is read when the job starts, so changes to it until then reach the job"
            for path in dict.fromkeys(pinned.copies.missed)
        ]
    return JobPlan(
        steps=(),
        cwd=Path(script.assumptions.cwd)
        if is_batch
        else _as_the_user_names(script.assumptions.cwd),
        env=_variables(script),
        setup=tuple(spec.launch.setup),
        # Where no locale is set, Python has made one up for itself and its children.
        prologue=() if "LC_CTYPE" in psutil.Process().environ() else ("unset LC_CTYPE",),
        backend="slurm" if is_batch else "local",
        batch=_batch(spec, script, folder) if is_batch else None,
        log_dir=home.typed_path(spec.launch.log_dir) if spec.launch.log_dir else None,
        code=_code(script, is_followed),
        job_id=job_id,
        files=files,
        ending=(_previous_folder(), *lines),
        outputs=outputs.of(script, is_batch, is_followed),
        preview=_preview(spec, script, is_batch),
        warnings=tuple(warnings),
        is_heavy=is_followed and any(map(_runs_here, trainings(script.read()))),
        snapshot={
            ("source",): script.file,
            ("copies",): _ORIGINALS,
            **{("vars", name): text for name, text in _inherited(script, is_followed).items()},
        },
    )


class _Start:
    """One way to start the script: with copies in place of these files."""

    def __init__(self, spec: ScriptSpec, script: Script, folder: Path, moved: set[str]) -> None:
        is_batch, name = edits.is_batch(spec), script.assumptions.name
        self.copies = Copies(script, folder, is_batch)
        text = script.text if spec.opened.problem else self.copies.redirect(moved)
        if is_batch and asks_for_its_path(text):
            text = copies.before_first_command(text, _own_path_from_scontrol(script.file))
        if is_batch or script.file in moved or text != script.text:
            own = Include(script.file, name, "sbatch" if is_batch else "shell", (), Placement(), ())
            name = self.copies.copy(own, text)
        shell = copies.shebang(text) if is_batch else ["bash"]
        words = [*spec.launch.wrapper, *shell, name, *_arguments(script)]
        command = " ".join(map(quote, words))
        lingers = not is_batch and not spec.opened.problem and _leaves_training_behind(script)
        self.line = _UNTIL_ALL_END.format(command) if lingers else f"exec {command}"


def _with_all_edits(spec: ScriptSpec) -> Script:
    script = edits.edited(spec)
    if spec.opened.problem:
        return script
    return with_answers(script.with_every_file() if edits.is_batch(spec) else script)


def _code(script: Script, is_followed: bool) -> Path:
    """The training program, if it is in a checkout: the job keeps the script itself anyway."""
    for launch in trainings(script.read()) if is_followed else ():
        path = Path(launch.cwd, launch.command.script)
        with suppress(OSError, ValueError):
            if path.is_file() and any((each / ".git").exists() for each in path.parents):
                return path
    return script.path.absolute()


def _is_on_disk(path: str, text: str) -> bool:
    with suppress(OSError):
        return Path(path).read_bytes() == text.encode()
    return False


def _belongs_to_the_job(script: Script, path: str, is_followed: bool) -> bool:
    """Not a file that a program of the script's may write, nor one that only holds secrets."""
    if path == script.file or not is_followed:
        return True
    name, text = Path(path).name, script.texts[path]
    report = script.read().report
    calls = (call for call in (*report.calls, *report.queries) if call[0] not in _ONLY_READ)
    if any(word.endswith(name) for call in calls for word in call[1:]):
        return False
    return hide_credentials(text) == text or not _adds_only_variables(script, path)


def _adds_only_variables(script: Script, path: str) -> bool:
    with suppress(UserError):
        with_it, without = (trainings(s.read()) for s in (script, script.with_texts({path: ""})))
        return [each.command for each in with_it] == [each.command for each in without]
    return False


def _arguments(script: Script) -> list[str]:
    answers = script.assumptions.answers
    count = max(map(int, filter(str.isdecimal, answers)), default=0)
    return [answers.get(str(number), "") for number in range(1, count + 1)]


def _variables(script: Script) -> dict[str, Word]:
    """Those of `[vars]` that are not the script's arguments under their own names."""
    answers = script.assumptions.answers
    return {
        name: text
        for name, text in answers.items()
        if name.isidentifier() and name not in script.assumptions.argument_names
    }


def _inherited(script: Script, is_followed: bool) -> dict[str, str]:
    """What it takes from this environment, so that a continuation from another gets the same."""
    used = script.read().report.inherited if is_followed else {}
    return {
        name: text
        for name, text in used.items()
        if not is_secret(name) and hide_credentials(text) == text and _matters(script, name)
    }


def _matters(script: Script, name: str) -> bool:
    rest = {other: text for other, text in script.assumptions.environment.items() if other != name}
    without = Script(script.path, replace(script.assumptions, environment=rest))
    with suppress(UserError):
        launches = (outcome.of(each.read()).launches for each in (script, without))
        with_it, others = ([each._replace(env={}) for each in own] for own in launches)
        return with_it != others
    return True


def _previous_folder() -> str:
    """For a `cd -` in the script. The job has been in its own folder since."""
    previous = os.environ.get("OLDPWD")
    return "unset OLDPWD" if previous is None else f"export OLDPWD={shlex.quote(previous)}"


def _as_the_user_names(folder: str) -> Path:
    """$PWD keeps the links that led to it, and a script's `pwd` shows them."""
    logical = os.environ.get("PWD", "")
    return Path(
        logical if logical.startswith("/") and os.path.realpath(logical) == folder else folder
    )


def _runs_here(launch: Launch) -> bool:
    placement = launch.placement
    is_sent = placement.is_submitted or placement.srun is not None or placement.remote
    return not (is_sent or any(each.name == "ray" for each in placement.launchers))


def _leaves_training_behind(script: Script) -> bool:
    """As with `nohup torchrun ... &`. The job is over only when the training is."""
    shell = script.read()
    return any(
        launch.placement.is_background
        and not any(
            s.command.source.startswith("wait") for s in shell.report.steps[launch.steps_before :]
        )
        for launch in trainings(shell)
    )


def _own_path_from_scontrol(path: str) -> str:
    ours = '"$MOETUI_JOB_FOLDER/batch.sh"'
    return (
        "scontrol() { local said path=" + shlex.quote(path) + '; said=$(command scontrol "$@") &&'
        f' said=${{said/{ours} "$MOETUI_JOB_FOLDER"/{ours}}} &&'
        f' echo "${{said/{ours}/"$path"}}"; }}; '
    )


def _batch(spec: ScriptSpec, script: Script, folder: Path) -> Batch:
    options, before = slurm.header(script.text), slurm.header(spec.opened.script.text)
    # On the command line too, where no SBATCH_ variable can overrule them.
    given = {name: text for name, text in options.items() if before.get(name, "") != text}
    if "job-name" not in options and "SBATCH_JOB_NAME" not in os.environ:
        given["job-name"] = script.path.name
    if "container-image" in options:  # then the batch script itself runs in the container
        mounts = filter(None, [options.get("container-mounts"), f"{folder}:{folder}"])
        given["container-mounts"] = ",".join(mounts)
    header = script.text[: slurm.end_of_header(script.text)]
    return Batch(
        tuple(re.findall(r"^#(?:SBATCH|PBS|BSUB)\s.*", header, re.MULTILINE)),
        tuple(
            f"--{name}" + (f"={text}" if text is not None else "") for name, text in given.items()
        ),
        {**options, **given},
    )


def _preview(spec: ScriptSpec, script: Script, is_batch: bool) -> str:
    def lines() -> Iterator[str]:
        if script.assumptions.cwd != str(Path.cwd()):
            yield f"cd {shlex.quote(script.assumptions.cwd)}"
        yield from spec.launch.setup
        variables = _variables(script)
        words = [*spec.launch.wrapper, "sbatch" if is_batch else "bash", script.assumptions.name]
        command = map(quote, [*words, *_arguments(script)])
        yield " ".join([*(f"{name}={quote(word)}" for name, word in variables.items()), *command])
        yield ""
        yield writing.diff_of(spec, script) or "No edits: the script runs as it is.\n"

    return "\n".join(lines())


def export(spec: ScriptSpec) -> str:
    script, is_followed = _with_all_edits(spec), not spec.opened.problem
    lines = [*spec.launch.setup]
    if script.assumptions.cwd != str(Path.cwd()) or spec.launch.cwd:
        lines.insert(0, f"cd {shlex.quote(script.assumptions.cwd)} || exit")
    lines += [f"export {n}={quote(word)}" for n, word in _variables(script).items()]
    lines += [shlex.join(["set", "--", *words]) for words in [_arguments(script)] if words]
    stale = {path for path, text in script.texts.items() if not _is_on_disk(path, text)}
    text = standalone.text_of(script, stale, edits.is_batch(spec)) if is_followed else script.text
    return copies.before_first_command(text, "".join(f"{line}\n" for line in lines))
