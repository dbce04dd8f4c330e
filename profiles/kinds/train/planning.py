"""The command that a training profile stands for."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from engines.errors import UserError
from engines.jobs import torchrun
from engines.jobs.plan import JobPlan
from engines.jobs.script import OWN_RANKS_NOTE
from engines.jobs.words import Word, option_words
from engines.megatron.trainer import TRAINER_MODULE
from profiles.core import launching, under_slurm
from profiles.core.schema import chosen
from profiles.kinds.train.spec import TrainSpec


def plan(spec: TrainSpec) -> JobPlan:
    if not spec.script:
        raise UserError('script is not set: name a training script, or "builtin"')
    if spec.launch.launcher == "srun" and spec.launch.backend == "local":
        raise UserError("launch.launcher is srun, which needs Slurm")
    base = _plan_builtin(spec) if spec.is_builtin else _plan_script(spec)
    return base if spec.launch.launcher == "none" else under_slurm.saving_on_a_signal(spec, base)


def _plan_builtin(spec: TrainSpec) -> JobPlan:
    if spec.launch.launcher == "none":
        raise UserError("launch.launcher is none, but the built-in trainer needs torchrun")
    given = chosen(spec.launch.torchrun)
    is_alone = spec.launch.nodes == 1 and spec.launch.launcher == "torchrun"
    loopback = is_alone and not torchrun.names_a_meeting_point(given, spec.env)
    # -P keeps the working folder off the import path.
    launcher = [launching.python_of(spec), "-P"]
    if spec.launch.launcher == "torchrun":
        launcher += ["-m", "torch.distributed.run", *_torchrun_options(spec, loopback=loopback)]
    command = [*launcher, str(launching.WORKER), TRAINER_MODULE, *spec.words]
    base = launching.plan(spec, command, spec.launch.launcher)
    env = {**(torchrun.LOOPBACK_ENV if loopback else {}), **base.env}
    return launching.of_our_worker(replace(base, env=env))


def _plan_script(spec: TrainSpec) -> JobPlan:
    script, python = launching.with_home(spec.script), python_of(spec)
    fallback = None
    if spec.launch.launcher != "torchrun":
        launcher = [python or "python3"]
    elif python:
        launcher = [python, "-m", "torch.distributed.run", *_torchrun_options(spec)]
    else:
        launcher = ["torchrun", *_torchrun_options(spec)]
        if not shutil.which("torchrun") and (own := own_torchrun()):
            # Last on PATH, so that an environment which the set-up lines activate still wins.
            fallback = own.parent
    base = launching.plan(spec, [*launcher, script, *spec.words], spec.launch.launcher)
    code = base.cwd / script if isinstance(script, str) else None
    launch = spec.launch
    if launch.launcher == "none" and not base.request and launch.nodes * launch.procs_per_node > 1:
        base = replace(base, notes=(f"{OWN_RANKS_NOTE}{launch.nodes} x {launch.procs_per_node}",))
    return replace(base, fallback_bin=fallback, code=code)


def _torchrun_options(spec: TrainSpec, *, loopback: bool = False) -> list[Word]:
    launch = spec.launch
    options = torchrun.options(
        nodes=launch.nodes,
        procs_per_node=launch.procs_per_node,
        given=chosen(launch.torchrun),
        env=spec.env,
        loopback=loopback,
        in_slurm=launch.backend == "slurm",
    )
    return option_words(options)


def python_of(spec: TrainSpec) -> Word | None:
    return launching.with_home(spec.launch.python) if spec.launch.python else None


def own_torchrun() -> Path | None:
    path = Path(sys.executable).with_name("torchrun")
    return path if path.exists() else None
