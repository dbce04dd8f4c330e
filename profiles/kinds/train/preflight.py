"""What a training job needs of this machine."""

from engines.files import why_missing
from engines.findings import Finding
from engines.interpreters import how_to_add
from engines.megatron import paths
from engines.megatron.args import MegatronArgs
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.kinds.train import checking
from profiles.kinds.train.planning import own_torchrun, python_of
from profiles.kinds.train.spec import TrainSpec


def preflight(spec: TrainSpec) -> list[Finding]:
    return launching.preflight(spec) or [
        *files(spec),
        *_missing_python(spec),
        *_gpus_here(spec),
        *_unsaved(spec),
    ]


def files(spec: TrainSpec) -> list[Finding]:
    """The script, and what it reads and writes."""
    run, cwd = checking.config_of(spec), launching.working_folder(spec)
    if spec.is_builtin:
        return [finding for finding in paths.check(run, cwd) if finding.rule == paths.DAMAGED]
    return [*_missing_script(spec), *paths.of_launch(run, cwd)]


def _unsaved(spec: TrainSpec) -> list[Finding]:
    given = MegatronArgs(spec.words).given
    is_timed = spec.launch.backend == "slurm" and "time" in chosen(spec.launch.slurm)
    if not is_timed or "save" in given or "num-layers" not in given or spec.is_builtin:
        return []
    message = "there is no --save folder, so the time limit would end the run with nothing kept"
    return [Finding("warning", "no-save", message, ("megatron.save",))]


def _gpus_here(spec: TrainSpec) -> list[Finding]:
    from engines.jobs import gpus  # loads the driver's library

    wanted, args = spec.ranks_per_node, MegatronArgs(spec.words)
    needs_them = "num-layers" in args.given and args.given.get("distributed-backend") != ["gloo"]
    if spec.is_builtin or spec.launch.backend != "local" or not needs_them or not wanted:
        return []
    if (found := len(gpus.names())) >= wanted:
        return []
    message = f"this machine has {found} NVIDIA GPUs, and the job starts {wanted} ranks on it"
    return [Finding("warning", "too-few-gpus", message, ("launch.procs_per_node",))]


def _missing_script(spec: TrainSpec) -> list[Finding]:
    script = launching.with_home(spec.script)
    is_file = not {"module", "no-python"} & chosen(spec.launch.torchrun).keys()
    if not isinstance(script, str) or not is_file:
        return []
    path = launching.working_folder(spec) / script
    if not (cause := why_missing(path)):
        return []
    message = f"the script {path} {cause}: correct script or launch.cwd"
    return [launching.missing(spec, message, "script")]


def _missing_python(spec: TrainSpec) -> list[Finding]:
    key, python = "launch.python", python_of(spec)
    if python and (missing := launching.missing_program(spec, python, "interpreter", key)):
        return missing
    if spec.launch.launcher != "torchrun":
        return []
    if spec.is_builtin:
        needed = ["torch", "megatron-core"]
        return launching.unfit_python(spec, launching.python_of(spec), needed, how_to_add("train"))
    if python or own_torchrun():
        return []
    return launching.missing_program(spec, "torchrun", "launcher", key)
