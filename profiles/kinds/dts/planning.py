"""The job that a DTS profile stands for."""

from dataclasses import replace

from engines.dts.log_parser import REPEATED
from engines.dts.quantizing.source import GENERATED
from engines.errors import UserError
from engines.jobs import sweep, torchrun
from engines.jobs.plan import JobPlan
from engines.jobs.sweep import Sweep, SweepStep
from engines.jobs.words import Word, option_words
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.kinds.dts.spec import MOST_TASKS, DtsSpec

_MODULE = "engines.dts.workloads.main"


def plan(spec: DtsSpec) -> JobPlan:
    _refuse_what_cannot_run(spec)
    launch = spec.launch
    per_node = launch.procs_per_node if launch.nodes > 1 else max(spec.rank_counts)
    whole = _launch(spec, spec.dts.policy, launch.nodes, per_node)
    if not spec.is_scaling:
        return whole
    steps = []
    for ranks in spec.rank_counts:
        nodes = _nodes_for(ranks, launch.nodes, per_node)
        policies = [*dict.fromkeys(spec.sweep.policies or [spec.dts.policy])]
        for policy in policies if ranks > 1 and not spec.script else policies[:1]:
            (command,) = _launch(spec, policy, nodes, ranks // nodes, is_a_step=True).steps
            label = "1 rank" if ranks == 1 else f"{ranks} ranks" + f", {policy}" * (not spec.script)
            steps.append(
                SweepStep(label, f"{'-'.join(label.replace(',', '').split())}.log", command)
            )
    folder = launching.with_home(spec.sweep.results or "dts-scaling")
    return sweep.planned(whole, Sweep(folder, steps, REPEATED, spec.sweep.resume))


def program(spec: DtsSpec, policy: str) -> list[Word]:
    if spec.script:
        return [launching.with_home(spec.script), *spec.extra_args]
    words: list[Word] = [str(launching.WORKER), _MODULE, "--policy", policy]
    for task in spec.dts.task:
        words += ["--task", task.model_dump_json(exclude_defaults=True)]
    if spec.quantizes:
        settings = spec.quantize
        names = ["bits", "group_size", "clip_candidates", "device", "threads"]
        for name in [*names, *GENERATED * (not settings.checkpoint)]:
            if (value := getattr(settings, name)) is not None:
                words.append(f"--{name.replace('_', '-')}={value}")
        words += ["--afresh"] * spec.is_scaling
        for name, path in (("checkpoint", settings.checkpoint), ("output", settings.output)):
            is_like_a_flag = isinstance(path, str) and path.startswith("-")
            words += [
                f"--{name}",
                f"./{path}" if is_like_a_flag else launching.with_home(path),
            ] * bool(path)
    return words


def _refuse_what_cannot_run(spec: DtsSpec) -> None:
    launch, settings = spec.launch, spec.quantize
    if spec.script and spec.dts.task:
        raise UserError("both script and dts.task are set: a profile runs one or the other")
    if launch.launcher == "none" or (launch.launcher == "srun" and launch.backend == "local"):
        raise UserError(f"launch.launcher is {launch.launcher}: use torchrun, or srun under Slurm")
    if spec.is_scaling and launch.nodes > 1 and launch.backend == "local":
        raise UserError('a scaling run on several nodes needs launch.backend = "slurm"')
    if spec.is_scaling and {"nnodes", "nproc-per-node"} & launch.torchrun.keys():
        raise UserError("a scaling run sets torchrun's nnodes and nproc-per-node: remove them")
    if (
        spec.quantizes
        and not settings.checkpoint
        and settings.layers * settings.experts > MOST_TASKS
    ):
        raise UserError(f"quantize.layers x quantize.experts is over the limit of {MOST_TASKS:,}")


def _nodes_for(ranks: int, nodes: int, per_node: int) -> int:
    """The fewest that take equal shares."""
    for count in range(-(-ranks // per_node), min(nodes, ranks) + 1):
        if ranks % count == 0:
            return count
    raise UserError(
        f"sweep.ranks has {ranks}, which does not spread evenly over"
        f" {nodes} nodes of at most {per_node} ranks"
    )


def _launch(
    spec: DtsSpec, policy: str, nodes: int, per_node: int, *, is_a_step: bool = False
) -> JobPlan:
    launch, given = spec.launch, chosen(spec.launch.torchrun)
    by_torchrun = launch.launcher == "torchrun"
    is_alone = launch.nodes == 1 and by_torchrun and not spec.script
    loopback = is_alone and not torchrun.names_a_meeting_point(given, spec.env)
    # -P keeps the working folder off the import path.
    command = [launching.python_of(spec), *["-P"] * (not spec.script)]
    if by_torchrun:
        options = torchrun.options(
            nodes=nodes,
            procs_per_node=per_node,
            given=given,
            env=spec.env,
            loopback=loopback,
            in_slurm=launch.backend == "slurm",
        )
        command += ["-m", "torch.distributed.run", *option_words(options)]
    changes: dict[str, object] = {"nodes": nodes, "procs_per_node": per_node}
    if launch.backend == "slurm":
        changes |= _for_slurm(spec, nodes, per_node, is_a_step=is_a_step)
    sized = spec.model_copy(update={"launch": launch.model_copy(update=changes)})
    wants_gpus = bool(spec.script) or (spec.quantizes and spec.quantize.device == "cuda")
    base = launching.plan(
        sized, [*command, *program(spec, policy)], launch.launcher, wants_gpus=wants_gpus
    )
    if spec.script:
        return base
    env = {**(torchrun.LOOPBACK_ENV if loopback else {}), **base.env}
    return launching.of_our_worker(replace(base, env=env))


def _for_slurm(spec: DtsSpec, nodes: int, per_node: int, *, is_a_step: bool) -> dict[str, object]:
    launch = spec.launch
    slurm, srun = dict(launch.slurm), dict(launch.srun)
    tasks_per_node = 1 if launch.launcher == "torchrun" else per_node
    names_cores = {"cpus-per-task", "cpus-per-gpu", "exclusive"} & slurm.keys()
    if spec.quantizes and not names_cores:  # or the ranks of a node would share one core
        slurm["cpus-per-task"] = (str(spec.quantize.threads * per_node // tasks_per_node),)
    if cores := slurm.get("cpus-per-task"):
        srun.setdefault("cpus-per-task", cores)  # Slurm 22.05 does not hand it down
    if is_a_step:  # from the first node on, where the ranks meet
        sizes = {"nodes": nodes, "ntasks": nodes * tasks_per_node, "relative": 0}
        srun |= {k: (str(n),) for k, n in (sizes | {"ntasks-per-node": tasks_per_node}).items()}
    return {"slurm": slurm, "srun": srun}
