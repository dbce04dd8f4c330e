"""A script's launches with the profile's edits, each as the training that it comes to.

Flags and variables are laid over what the script gives, so that an edit needs no new reading.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError
from engines.jobs.words import Word
from engines.megatron.args import FLAGS
from engines.shell import arguments
from engines.shell.editing.flags import split
from engines.shell.launches import Launch
from engines.shell.script import Script, trainings
from engines.shell.shell import Shell
from engines.shell.unknowns import UNKNOWN
from profiles.core.profile import Profile
from profiles.core.schema import Launch as LaunchTable
from profiles.core.schema import OptionTable
from profiles.importing import flags, sizes
from profiles.importing.launches import environment, is_our_trainer
from profiles.importing.resolving import ValueResolver
from profiles.importing.results import Unresolved
from profiles.importing.sizes import Ranks
from profiles.importing.writing import names_for
from profiles.kinds.script import edits, importer
from profiles.kinds.script.spec import ScriptSpec
from profiles.kinds.train.spec import TrainSpec

_RULED_VARIABLES = ("CUDA_DEVICE_", "NVTE_", "NCCL_ALGO")  # that the checker has rules about
_NODE_COUNTS = ("SLURM_NNODES", "SLURM_JOB_NUM_NODES")


@dataclass(frozen=True)
class Found:
    """What the script itself says of a launch."""

    script: Script
    launch: Launch
    ranks: Ranks
    args: tuple[Word, ...]  # as they are written
    unresolved: list[Unresolved]
    lacking: list[Unresolved]  # the script's arguments among them
    problem: str | None  # with its count of ranks

    @property
    def is_a_front_end(self) -> bool:
        """Such as ms-swift or slime, which give Megatron more than their own flags."""
        return self.launch.is_swift or self.ranks.launcher == "ray"


class ScriptTrainSpec(TrainSpec, arbitrary_types_allowed=True):
    found: Found

    @property
    def words(self) -> list[Word]:
        if self.found.launch.is_swift:
            known = {name: words for name, words in self.megatron.items() if name in FLAGS}
            return [
                w for name, own in known.items() if own is not None for w in (f"--{name}", *own)
            ]
        return [*self.found.args]

    @property
    def ranks_per_node(self) -> int | None:
        return self.found.ranks.per_node if self.found.ranks.total else None

    @property
    def world_size(self) -> int | None:
        return self.found.ranks.total

    @property
    def nodes_key(self) -> str | None:
        name = next((name for name in _NODE_COUNTS if name in self.found.script.text), None)
        return name and ("launch.nodes" if self.launch.backend == "slurm" else f"vars.{name}")

    @property
    def known_env(self) -> Mapping[str, Word] | None:
        launch = self.found.launch
        inherited = {n: t for n, t in launch.inherited.items() if n.startswith(_RULED_VARIABLES)}
        env = {**inherited, **self.env}
        may_lack = launch.placement.container or self.found.script.read().state.unread
        return None if may_lack and "CUDA_DEVICE_MAX_CONNECTIONS" not in env else env

    @property
    def python_path(self) -> list[str]:
        launch, edited = self.found.launch, self.env.get("PYTHONPATH")
        text = launch.env.get("PYTHONPATH", launch.inherited.get("PYTHONPATH"))
        if isinstance(edited, str):
            text = edited
        if text is None:
            return [] if launch.placement.container else super().python_path
        return [part for part in self.found.script.read().assuming(text).split(":") if part]

    def path_of(self, name: str) -> Path | None:
        launch, shell = self.found.launch, self.found.script.read()
        path = os.path.normpath(os.path.join(shell.assuming(launch.cwd), name))  # noqa: PTH118
        on_host = launch.placement.on_host(path)
        is_inside = launch.placement.container and on_host == path and not _is_shared(launch, path)
        return None if is_inside or shell.unknowns.within(path) else Path(on_host)


def _is_shared(launch: Launch, path: str) -> bool:
    """Whether a container has the host's folder of this name, by a mount or by default."""
    is_mounted = any(path.startswith(inside) for inside, _ in launch.placement.mounts)
    return is_mounted or os.path.exists(path)  # noqa: PTH110


def of(spec: ScriptSpec) -> list[ScriptTrainSpec]:
    """Raises UserError if the script cannot be read, or its allocation not changed."""
    if "launches" not in vars(spec):
        script = edits.restructured(spec)
        launches = [] if spec.opened.problem else _distinct(trainings(script.read()))
        vars(spec)["launches"] = [_training(spec, script, launch) for launch in launches]
    found: list[ScriptTrainSpec] = vars(spec)["launches"]
    return found


def required(spec: ScriptSpec) -> list[ScriptTrainSpec]:
    if not (found := of(spec)):
        raise UserError(why_none(spec))
    return found


def why_none(spec: ScriptSpec) -> str:
    source = spec.opened
    return source.problem or importer.why_none(source.script.path, source.script.read())


def names(profile: Profile, found: list[ScriptTrainSpec]) -> list[str]:
    is_bare = profile.own is not None and profile.own.is_for_a_script
    return (
        names_for(Path(f"{profile.name}.sh"), len(found))
        if is_bare or found[1:]
        else [profile.name]
    )


def _distinct(launches: list[Launch]) -> list[Launch]:
    """A loop that starts each host's part of one run is one launch."""
    by_key: dict[object, Launch] = {}
    for number, launch in enumerate(launches):
        options = launch.command.torchrun or {}
        is_a_part = launch.placement.remote or options.get("nnodes", "1") != "1"
        key = (launch.command.script, launch.command.args, options.get("nnodes"))
        by_key.setdefault(key if is_a_part else number, launch)
    return [*by_key.values()]


def _training(spec: ScriptSpec, script: Script, launch: Launch) -> ScriptTrainSpec:
    shell, command = script.read(), launch.command
    resolver, problem = ValueResolver(shell, launch.where), None
    try:
        ranks = sizes.of(launch, resolver, None)
    except sizes.BadCount as error:
        ranks, problem = Ranks("none", 1, 1, None), str(error)
    if resolver.is_vague([*launch.placement.wrapper, command.python[0], command.script]):
        ranks = ranks._replace(total=None)
    name = "builtin" if is_our_trainer(command) else resolver.wanted(command.script)
    args, table = _with_flag_edits(spec, shell, launch, resolver)
    env = {**environment(launch, resolver), **spec.env}
    unresolved = resolver.in_order()
    lacking = [resolver.unresolved[key] for key in resolver.unresolved if key.isdecimal()]
    lacking.sort(key=unresolved.index)
    return ScriptTrainSpec.model_construct(
        found=Found(script, launch, ranks, (*args, *spec.extra_args), unresolved, lacking, problem),
        script=name,
        megatron_version=spec.megatron_version,
        megatron=table,
        env={name: word for name, word in env.items() if name not in spec.removed_env},
        simulator=spec.simulator,
        launch=LaunchTable.model_construct(
            backend="slurm" if launch.placement.sbatch is not None else "local",
            nodes=ranks.nodes,
            procs_per_node=ranks.per_node,
            launcher="srun" if ranks.launcher == "srun" else "torchrun",
            setup=[*launch.setup],
            slurm=_table(launch.placement.sbatch, resolver),
            srun=_table(launch.placement.srun, resolver),
            torchrun=_table(command.torchrun, resolver),
        ),
    )


def _table(options: Mapping[str, str | None] | None, resolver: ValueResolver) -> OptionTable:
    return {name: () if t is None else (resolver.word(t),) for name, t in (options or {}).items()}


def _with_flag_edits(
    spec: ScriptSpec, shell: Shell, launch: Launch, resolver: ValueResolver
) -> tuple[list[Word], dict[str, tuple[Word, ...] | None]]:
    """The words, and each flag's last values by its name in a profile."""
    given = launch.command.args[is_our_trainer(launch.command) :]
    groups = arguments.groups_of(flags.without_absent(given, resolver))
    names = [g.name.replace("_", "-") if launch.is_swift else g.name for g in groups]
    last = {name: number for number, name in enumerate(names)}
    args: list[Word] = []
    table: dict[str, tuple[Word, ...] | None] = {}
    for number, (name, group) in enumerate(zip(names, groups, strict=True)):
        count = len(group.values) if launch.is_swift else _own_count(shell, group)
        if name not in spec.megatron:
            args += flags.words_of(group.words, resolver)
            table[name] = _switched(launch, tuple(map(resolver.word, group.values[:count])))
            continue
        if (words := spec.megatron[name]) is not None and number == last[name]:
            args += [f"--{group.name}", *(words or ["true"] * launch.is_swift)]
        args += map(resolver.needed, group.values[count:])
    for name, words in spec.megatron.items():
        table[name] = words
        if name not in last and words is not None:
            flag = name.replace("-", "_") if launch.is_swift else name
            args += [f"--{flag}", *(words or ["true"] * launch.is_swift)]
    table.pop("", None)
    return args, table


def _own_count(shell: Shell, group: arguments.Group) -> int:
    values = [UNKNOWN if shell.unknowns.whole(word) else word for word in group.values]
    return len(split(group._replace(values=values))[0])


def _switched(launch: Launch, words: tuple[Word, ...]) -> tuple[Word, ...] | None:
    switches: dict[str, tuple[()] | None] = {"true": (), "false": None}
    is_one = launch.is_swift and len(words) == 1
    return switches.get(str(words[0]).lower(), words) if is_one else words
