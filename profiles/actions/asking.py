"""Puts a profile's launch to the user's own Megatron."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from engines.megatron import asking, checkout
from engines.megatron.asking import Answer, Question
from engines.megatron.version import MegatronVersion
from engines.shell.launches import is_python
from profiles.core import launching
from profiles.kinds.script.launches import ScriptTrainSpec
from profiles.kinds.train import planning
from profiles.kinds.train.spec import TrainSpec

T = TypeVar("T", bound=TrainSpec)


def ask(spec: T, unresolved: list[str]) -> tuple[Answer, T]:
    """With the launch as judged by the Megatron that answered. It takes seconds, or minutes."""
    question = _question(spec, unresolved)
    answer = asking.ask(question) if isinstance(question, Question) else Answer(None, question)
    if answer.ok is None:
        return answer, spec
    return answer, spec.model_copy(update={"judge": _imported(spec, answer)})


def _imported(spec: TrainSpec, answer: Answer) -> MegatronVersion:
    megatron = spec.judge
    if answer.root and spec.megatron_version is None and megatron.root != Path(answer.root):
        megatron = checkout.of(checkout.Place(None, (Path(answer.root),)))
    return replace(megatron, origin=f"{megatron.origin}; asked in {answer.python}")


def _question(spec: TrainSpec, unresolved: list[str]) -> Question | str:
    """Or why there is none."""
    cwd = spec.path_of(".")
    if spec.is_builtin:
        return "the built-in trainer does not use Megatron's validator"
    if unresolved or spec.world_size is None:
        return f"it needs {', '.join(unresolved) or 'the number of ranks'} first"
    if isinstance(spec, ScriptTrainSpec):
        launch = spec.found.launch
        if spec.found.is_a_front_end:
            return "ms-swift or slime builds its Megatron flags"
        is_contained = bool(launch.placement.container)
    else:
        is_contained = any(
            name.startswith("container") for name in {*spec.launch.srun, *spec.launch.slurm}
        )
    if is_contained or cwd is None:
        return "it runs in a container or a folder that is not here; run moetui check --ask there"
    script, python = launching.with_home(spec.script), planning.python_of(spec)
    question = Question(
        script, spec.words, spec.world_size, cwd, spec.env, spec.launch.setup, python
    )
    if not isinstance(spec, ScriptTrainSpec):
        own = planning.own_torchrun()
        return replace(question, fallback=str(own.with_name("python"))) if own else question
    program = spec.found.script.read().assuming(spec.found.launch.command.python[0])
    return (
        replace(question, python=program)
        if is_python(program)
        else replace(question, torchrun=program)
    )
