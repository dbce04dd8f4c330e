"""Training: the user's script or the built-in trainer, with Megatron's flags."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from engines import interpreters, worker
from engines.errors import UserError
from engines.files import why_missing
from engines.findings import Finding
from engines.jobs import torchrun
from engines.jobs.plan import JobPlan
from engines.jobs.words import Word, option_words
from engines.megatron.args import MegatronArgs
from engines.megatron.log_reader import TrainingReader
from engines.megatron.trainer import sizes, support
from profiles.kinds import launching
from profiles.kinds.runner import Runner
from profiles.schema import OneWord, OptionTable, Spec, chosen

INSTALL_HINT = 'in moetui\'s folder, run pip install ".[train]"'
_WORKER = Path(worker.__file__).resolve()


class TrainSpec(Spec):
    script: OneWord = ""
    extra_args: list[OneWord] = []
    megatron: OptionTable = {}

    @property
    def is_builtin(self) -> bool:
        return isinstance(self.script, str) and self.script.strip().lower() == "builtin"

    @property
    def words(self) -> list[Word]:
        return [*option_words(chosen(self.megatron)), *self.extra_args]


def plan(spec: TrainSpec) -> JobPlan:
    if not spec.script:
        raise UserError('script is not set: name a training script, or "builtin"')
    if spec.launch.launcher == "srun" and spec.launch.backend == "local":
        raise UserError("launch.launcher is srun, which needs Slurm")
    return _plan_builtin(spec) if spec.is_builtin else _plan_script(spec)


def _plan_builtin(spec: TrainSpec) -> JobPlan:
    if spec.launch.launcher == "none":
        raise UserError("launch.launcher is none, but the built-in trainer needs torchrun")
    given = chosen(spec.launch.torchrun)
    loopback = spec.launch.nodes == 1 and not torchrun.names_a_meeting_point(given, spec.env)
    # -P keeps the working folder off the import path.
    launcher = [_python(spec) or sys.executable, "-P", "-m", "torch.distributed.run"]
    trainer = [str(_WORKER), "engines.megatron.trainer.main"]
    command = [*launcher, *_torchrun_options(spec, loopback=loopback), *trainer, *spec.words]
    note = f"The built-in trainer needs moetui's files at {_WORKER.parents[1]}."
    env = {**(torchrun.LOOPBACK_ENV if loopback else {}), **spec.env}
    return replace(launching.plan(spec, command), env=env, code=_WORKER, notes=(note,))


def _plan_script(spec: TrainSpec) -> JobPlan:
    script, python = launching.with_home(spec.script), _python(spec)
    fallback = None
    if spec.launch.launcher == "none":
        launcher = [python or "python3"]
    elif python:
        launcher = [python, "-m", "torch.distributed.run", *_torchrun_options(spec)]
    else:
        launcher = ["torchrun", *_torchrun_options(spec)]
        if not shutil.which("torchrun") and (own := _own_torchrun()):
            # Last on PATH, so that an environment which the set-up lines activate still wins.
            fallback = own.parent
    base = launching.plan(spec, [*launcher, script, *spec.words])
    code = base.cwd / script if isinstance(script, str) else None
    return replace(base, fallback_bin=fallback, code=code)


def _torchrun_options(spec: TrainSpec, *, loopback: bool = False) -> list[Word]:
    launch = spec.launch
    options = torchrun.options(
        nodes=launch.nodes,
        procs_per_node=launch.procs_per_node,
        given=chosen(launch.torchrun),
        env=spec.env,
        loopback=loopback,
    )
    return option_words(options)


def _python(spec: TrainSpec) -> Word | None:
    return launching.with_home(spec.launch.python) if spec.launch.python else None


def _own_torchrun() -> Path | None:
    path = Path(sys.executable).with_name("torchrun")
    return path if path.exists() else None


def check(spec: TrainSpec) -> list[Finding]:
    args, launch = MegatronArgs(spec.words), spec.launch
    findings = [*args.findings, *launching.check(spec, chosen(spec.megatron))]
    given = chosen(launch.torchrun)
    has_address = {"master-addr", "rdzv-endpoint"} & given.keys() or "MASTER_ADDR" in spec.env
    if launch.nodes > 1 and launch.backend == "local" and not has_address:
        message = (
            f"a local job is one node of {launch.nodes}: "
            "set launch.torchrun.master-addr and node-rank, so that it finds the others"
        )
        findings.append(Finding("error", "rendezvous", message, ("launch.nodes",)))
    if spec.is_builtin:
        findings += _check_builtin(spec, args)
    return findings


def _check_builtin(spec: TrainSpec, args: MegatronArgs) -> list[Finding]:
    findings = [
        Finding(
            "warning",
            "not-honoured",
            f"the built-in trainer does not honour --{name}: {instead}",
            (f"megatron.{name}",),
        )
        for name, instead in support.not_honoured(args).items()
    ]
    is_readable = not args.errors and all(isinstance(word, str) for word in spec.words)
    if is_readable and not {"nnodes", "nproc-per-node"} & spec.launch.torchrun.keys():
        try:
            sizes.derive(args, spec.launch.nodes * spec.launch.procs_per_node)
        except ValueError as error:
            findings.append(Finding("error", "sizes", str(error)))
    return findings


def preflight(spec: TrainSpec) -> list[Finding]:
    return launching.preflight(spec) or [*_missing_script(spec), *_missing_python(spec)]


def _missing_script(spec: TrainSpec) -> list[Finding]:
    script = launching.with_home(spec.script)
    is_file = not {"module", "no-python"} & chosen(spec.launch.torchrun).keys()
    if spec.is_builtin or not isinstance(script, str) or not is_file:
        return []
    path = launching.working_folder(spec) / script
    if not (cause := why_missing(path)):
        return []
    message = f"the script {path} {cause}: mend script, or launch.cwd"
    return [launching.missing(spec, message, "script")]


def _missing_python(spec: TrainSpec) -> list[Finding]:
    key, python = "launch.python", _python(spec)
    if python and (missing := launching.missing_program(spec, python, "interpreter", key)):
        return missing
    if spec.launch.launcher != "torchrun":
        return []
    if not python and not spec.is_builtin:
        return (
            [] if _own_torchrun() else launching.missing_program(spec, "torchrun", "launcher", key)
        )
    python = python or sys.executable
    changes_imports = (
        launching.changes_path(spec) or spec.launch.wrapper or "PYTHONPATH" in spec.env
    )
    if not spec.is_builtin or not isinstance(python, str) or changes_imports:
        return []  # the job's own log will say what it lacks
    try:
        found = interpreters.probe(
            python, "torch", "megatron-core", cwd=launching.working_folder(spec)
        )
    except UserError as error:
        return [Finding("error", "interpreter", str(error), (key,))]
    lacking = [name for name, version in found.packages.items() if version is None]
    if found.version < (3, 11):
        message = f"the built-in trainer needs Python 3.11 or later, which {python} is not"
    elif lacking:
        message = f"{python} lacks {' and '.join(lacking)}: {INSTALL_HINT}, or set {key}"
    else:
        return []
    return [Finding("error", "interpreter", message, (key,))]


RUNNER = Runner(TrainSpec, plan, check, preflight, TrainingReader)
