"""What changes in a plan, and what can go wrong, when Slurm runs it."""

import re
from dataclasses import replace

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from engines.jobs.slurm import batch_script, client
from engines.jobs.words import Options, variables_in
from profiles.core import containers
from profiles.core.schema import Spec, chosen

DEVICE_LISTS = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ASCEND_RT_VISIBLE_DEVICES",
)
_TRAP = re.compile(r"\btrap\b")
_NOT_ONE_JOB = {
    "array": "an array's tasks would share one job folder; sbatch takes `moetui export`'s script",
    "wrap": "moetui writes the batch script itself",
    "wait": "sbatch would not return; `moetui run --wait` waits",
    "test-only": "no job would be submitted",
}


def plan(spec: Spec, local: JobPlan, launcher: str, *, wants_gpus: bool) -> JobPlan:
    launch, (command,) = spec.launch, local.steps
    names_gpus = batch_script.GPU_OPTIONS & launch.slurm.keys()  # `false` asks for none
    tasks = 1 if launcher == "torchrun" else launch.procs_per_node
    has_gpus = wants_gpus and (not names_gpus or names_gpus & chosen(launch.slurm).keys())
    shares = batch_script.shares(
        launch.slurm, ranks_per_node=launch.procs_per_node, tasks_per_node=tasks
    )
    request = batch_script.request(
        chosen(launch.slurm),
        nodes=launch.nodes,
        tasks_per_node=tasks,
        shares=shares if has_gpus else {},
        gpus_per_node=launch.procs_per_node if wants_gpus and not names_gpus else 0,
    )
    if any(map(_TRAP.search, launch.setup)):
        local = replace(local, traps=_traps(spec, ":", ["TERM"]) or (":",))
    if launcher == "none" and not chosen(launch.srun):
        return replace(local, request=request)
    own = {name: word for name, word in spec.env.items() if batch_script.differs_by_task(word)}
    of_the_task = {**(batch_script.RANK_ENV if launcher == "srun" else {}), **own}
    used = {name for word in (*command, *own.values()) for name in variables_in(word)}
    prologue = [
        line
        for name, line in batch_script.MEETING_POINT.items()
        if name not in spec.env and (name in used or launcher == "srun")
    ]
    options = {**chosen(launch.srun), **containers.options(spec, local.cwd)}
    if batch_script.ENDS_TOGETHER not in launch.srun:
        options[batch_script.ENDS_TOGETHER] = ("1",)
    step = batch_script.step(options, command, of_the_task)
    unseen = used - {name for word in step for name in variables_in(word)} - spec.env.keys()
    if launch.setup:  # which may assign a variable that only a task's shell looks up
        prologue += [f"export {n}" for n in sorted(unseen) if not n.startswith(("SLURM", "MASTER"))]
    return replace(
        local,
        steps=(tuple(step),),
        env={name: word for name, word in spec.env.items() if name not in own},
        request=request,
        prologue=(*batch_script.FOR_SRUN, *prologue),
    )


def saving_on_a_signal(spec: Spec, base: JobPlan) -> JobPlan:
    """Slurm's `signal` goes to the batch shell, which passes it to the ranks as SIGTERM."""
    if not (base.request and (words := base.request.get("signal")) and isinstance(words[0], str)):
        return base
    if spec.launch.launcher == "srun" and re.match(r"(?:SIG)?TERM\b", words[0]):
        return base  # Slurm itself sends it to the tasks, which are the ranks
    to_the_shell = (
        words[0]
        if re.match(r"R?BR?:", words[0])
        else re.sub(r"^(R?):?", r"\1B:", words[0], count=1)
    )
    traps = _traps(spec, "ask_ranks_to_save", ["HUP", "INT", "USR1", "USR2", "TERM"])
    request = {**base.request, "signal": (to_the_shell,)}
    return replace(base, request=request, traps=(batch_script.ASK_RANKS_TO_SAVE, *traps))


def _traps(spec: Spec, action: str, signals: list[str]) -> tuple[str, ...]:
    """For those that the set-up lines do not trap themselves."""
    own = " ".join(filter(_TRAP.search, spec.launch.setup))
    free = [name for name in signals if not re.search(rf"{name}\b", own)]
    return (f"trap {action} {' '.join(free)}",) if free else ()


def refusals(request: Options) -> list[Finding]:
    from engines.jobs.slurm import submission  # a check does without

    cause = submission.refusal(request)
    return [Finding("error", "sbatch-refuses", f"Slurm would refuse it: {cause}")] if cause else []


def check(spec: Spec) -> list[Finding]:
    return [
        Finding(
            "warning",
            "slurm-devices",
            f"Slurm sets {name} to the GPUs that it grants, and env.{name} conflicts with that",
            (f"env.{name}",),
            {f"env.{name}": None},
        )
        for name in DEVICE_LISTS
        if isinstance(spec.env.get(name), str)
    ]


def preflight(spec: Spec) -> list[Finding]:
    """What would be fine in an exported script, but not in a job that moetui follows."""
    findings = []
    for name in _NOT_ONE_JOB.keys() & chosen(spec.launch.slurm).keys():
        key = f"launch.slurm.{name}"
        message = f"remove {key}: {_NOT_ONE_JOB[name]}"
        findings.append(Finding("error", "sbatch-option", message, (key,), {key: None}))
    for table, name, effect in (
        ("slurm", "error", "is not used: errors go to the log, beside the rest"),
        ("srun", "output", "takes the ranks' output out of the log that moetui reads"),
        ("srun", "error", "takes the ranks' errors out of the log that moetui reads"),
    ):
        if name in chosen(getattr(spec.launch, table)):
            key = f"launch.{table}.{name}"
            findings.append(Finding("warning", "other-log", f"{key} {effect}", (key,), {key: None}))
    if not client.is_present():
        message = (
            "this machine has no sbatch, or no slurm.conf; launch.backend=local runs it here, "
            "and `moetui export` prints the script"
        )
        findings.append(Finding("error", "no-slurm", message, ("launch.backend",)))
    return findings


def has_container(spec: Spec) -> bool:
    options = (*chosen(spec.launch.slurm), *chosen(spec.launch.srun))
    return spec.launch.backend == "slurm" and any(name.startswith("container") for name in options)
