"""Turns a profile's values into changes to its script's text."""

import re
from collections.abc import Iterator
from dataclasses import replace

from engines.jobs.words import variables_in
from engines.shell import slurm
from engines.shell.editing.applying import Edit, EditError, apply
from engines.shell.editing.flags import ExtraWords, FlagEdit
from engines.shell.editing.options import OptionEdit, with_directive
from engines.shell.editing.variables import VariableEdit
from engines.shell.script import Script, trainings
from profiles.kinds.script import own_logs, resizing
from profiles.kinds.script.spec import ScriptSpec

_MOST_KEPT = 32
_STAND_IN = re.compile(r"(?:LINE|DATE|HOSTNAME|HOST|ARG)_\d")  # as unknown values are shown
_SETS_UP = re.compile(r"\b(?:eval|source|module|activate)\s|^\s*\.\s", re.MULTILINE)
_SIZES = ("nodes", "procs_per_node")


def restructured(spec: ScriptSpec) -> Script:
    """With the edits that others may follow from: to the allocation and to the launcher."""
    launch, source = spec.launch, spec.opened
    nodes, each = (getattr(launch, n) if n in launch.model_fields_set else None for n in _SIZES)
    tables = launch.slurm, launch.srun, launch.torchrun
    key = nodes, each, is_batch(spec), *(tuple(table.items()) for table in tables)
    if key not in source.restructured:
        script = _with_options(spec)
        if nodes or each:
            _require_followed(spec, "launch.nodes")
            script = resizing.resized(script, nodes, each)
        if len(source.restructured) >= _MOST_KEPT:
            source.restructured.clear()
        source.restructured[key] = script
    return source.restructured[key]


def edited(spec: ScriptSpec) -> Script:
    """With every edit. Raises EditError."""
    script, edits = restructured(spec), [*_of_the_launch(spec)]
    for edit in edits[:1]:
        _require_followed(spec, edit.key)
    for name, words in spec.megatron.items():
        for variable in filter(_STAND_IN.match, (v for w in words or () for v in variables_in(w))):
            cause = f"${variable} is computed by the script, so an edit cannot use it"
            raise EditError(f"megatron.{name}", cause)
    edited = apply(_with_unseen(script, spec.removed_env), edits)
    edited = script.with_texts(edited.texts) if spec.removed_env else edited
    if spec.log_suffix:
        return own_logs.with_suffix(edited, spec.log_suffix, not spec.opened.problem)
    return edited


def _with_unseen(script: Script, names: list[str]) -> Script:
    """Set-up that cannot be read may export a variable, so the launch has to drop it itself."""
    text = "\n".join(script.texts.values())
    unseen = {name: "1" for name in names if name not in text and _SETS_UP.search(text)}
    environment = {**unseen, **script.assumptions.environment}
    return (
        replace(script, assumptions=replace(script.assumptions, environment=environment))
        if unseen
        else script
    )


def is_batch(spec: ScriptSpec) -> bool:
    if "backend" in spec.launch.model_fields_set:
        return spec.launch.backend == "slurm"
    return spec.opened.is_batch


def _with_options(spec: ScriptSpec) -> Script:
    script, launch = spec.opened.script, spec.launch
    edits = [OptionEdit("srun", *entry) for entry in launch.srun.items()]
    edits += [OptionEdit("torchrun", *entry) for entry in launch.torchrun.items()]
    if is_batch(spec):
        text = script.text
        for name, words in launch.slurm.items():
            text = with_directive(text, name, words)
        if not any(slurm.directives(text)):  # so that it is read as a job
            text = with_directive(text, "job-name", (script.path.name,))
        script = script if text == script.text else script.with_texts({script.file: text})
    elif launch.slurm:
        submits = not spec.opened.problem and any(
            each.placement.is_submitted for each in trainings(script.read())
        )
        if not submits and "backend" not in launch.model_fields_set:
            cause = "the script has no #SBATCH lines; set launch.backend to slurm to submit it"
            raise EditError(f"launch.slurm.{next(iter(launch.slurm))}", cause)
        edits += [OptionEdit("sbatch", *entry) for entry in launch.slurm.items() if submits]
    for edit in edits[:1]:
        _require_followed(spec, edit.key)
    return apply(script, edits)


def _of_the_launch(spec: ScriptSpec) -> Iterator[Edit]:
    yield from (FlagEdit(name, words) for name, words in spec.megatron.items())
    yield from (VariableEdit(name, word) for name, word in spec.env.items())
    yield from (VariableEdit(name, None) for name in spec.removed_env)
    yield from [ExtraWords(tuple(spec.extra_args))] if spec.extra_args else []
    for name in sorted(spec.launch.model_fields_set & {"python", "launcher"}):
        raise EditError(f"launch.{name}", "the script chooses that itself")


def _require_followed(spec: ScriptSpec, key: str) -> None:
    if problem := spec.opened.problem:
        raise EditError(key, f"moetui cannot follow the script: {problem}")
