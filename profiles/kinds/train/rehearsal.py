"""Turns a training profile into one that rehearses it, here or through Slurm."""

import importlib.util
from dataclasses import dataclass

import psutil

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs.words import Expand
from engines.megatron import rehearsal
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from profiles.core.profile import Profile
from profiles.document.values import Number, Values
from profiles.kinds.train import checking
from profiles.kinds.train.spec import TrainSpec

_RANKS_PER_CORE, _RANKS_ALWAYS = 4, 8
_KEPT_VARIABLES = ("CUDA_VISIBLE_DEVICES",)
_ITS_OWN_INTERPRETER = {("launch", "python"), ("launch", "setup"), ("env", "PYTHONPATH")}
_OF_THE_SITE = ("partition", "account", "qos", "reservation", "clusters")
_NOT_REHEARSED = ("unknown-flag", "no-effect", "device-connections", "no-data", "incomplete-run")


class Refused(UserError):
    """The profile is readable, but cannot be rehearsed here."""


@dataclass(frozen=True)
class Rehearsal:
    profile: Profile
    changes: list[str]
    findings: list[Finding]  # of the real launch, since rehearsing a refused one would mislead


def of(profile: Profile, *, on_slurm: bool = False) -> Rehearsal:
    if (spec := profile.kind.hooks.training(profile.spec())) is None:
        what = f"this is a {profile.kind.name} profile"
        what = "moetui finds no training launch in this script" if profile.is_a_scripts else what
        raise UserError(f"only training can be rehearsed, and {what}")
    if profile.is_a_scripts:
        profile = profile.shown.with_value(("launch", "setup"), [*spec.launch.setup])
    run, verdict = checking.config_of(spec), checking.verdict(spec)
    findings = [finding for finding in verdict.findings if finding.rule not in _NOT_REHEARSED]
    try:
        small = rehearsal.shrink(run)
        _require_room(run, small)
    except Undecided:
        causes = [finding.message for finding in findings if finding.severity == "error"]
        cause = "; ".join(causes) or "its sizes or its number of ranks are not all known here"
        raise Refused(f"cannot rehearse {profile.name}: {cause}") from None
    changes = rehearsal.changes(run, small)
    if on_slurm or not spec.is_builtin or spec.launch.backend != "local" or spec.launch.nodes > 1:
        place = "the CPUs of one node" if on_slurm else "this machine"
        changes.insert(0, f"runs the built-in trainer, as {run.ranks} ranks on {place}")
    values = _launch_values(profile, spec, run.ranks) | _flag_values(profile, small)
    values |= _request(profile, small) if on_slurm else {}
    return Rehearsal(Profile(f"{profile.name}-rehearsal", values, {}), changes, findings)


def _require_room(run: MegatronConfig, small: MegatronConfig) -> None:
    cores, free = psutil.cpu_count() or 1, psutil.virtual_memory().available
    most, needed = max(cores * _RANKS_PER_CORE, _RANKS_ALWAYS), rehearsal.memory_bytes(small)
    if run.ranks > most:
        cause = f"{run.ranks} ranks are too many: this machine's {cores} cores take {most}"
    elif needed > free:
        cause = (
            f"{run.ranks} ranks need about {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} is free"
        )
    else:
        return
    fewest = rehearsal.fewest_ranks(run)
    if fewest < run.ranks:
        cause += f". With less data parallelism, the layout needs {fewest}"
    raise Refused(f"cannot rehearse on this machine: {cause}")


def _launch_values(profile: Profile, spec: TrainSpec, ranks: int) -> Values:
    kept = {("launch", "log_dir"), *(("env", name) for name in _KEPT_VARIABLES)}
    if spec.is_builtin or not importlib.util.find_spec("megatron"):
        kept |= _ITS_OWN_INTERPRETER
    return {
        ("kind",): "train",
        ("script",): "builtin",
        ("launch", "procs_per_node"): Number(ranks),
        ("env", "CUDA_DEVICE_MAX_CONNECTIONS"): "1",
        ("env", "OMP_NUM_THREADS"): "1",
        **{key: value for key, value in profile.values.items() if key in kept},
    }


def _request(profile: Profile, small: MegatronConfig) -> Values:
    own = {("launch", "slurm", name) for name in _OF_THE_SITE}
    return {
        ("launch", "backend"): "slurm",
        **{key: value for key, value in profile.values.items() if key in own},
        ("launch", "slurm", "gpus-per-node"): False,
        ("launch", "slurm", "cpus-per-task"): Number(-(-small.ranks // _RANKS_PER_CORE)),
        ("launch", "slurm", "mem"): f"{rehearsal.memory_bytes(small) // 2**30 + 2}G",
        ("launch", "slurm", "time"): "00:15:00",
    }


def _flag_values(profile: Profile, small: MegatronConfig) -> Values:
    values: Values = {}
    for flag, words in small.given.items():
        field = profile.kind.field(("megatron", flag))
        if variables := [word for word in words if isinstance(word, Expand)]:
            values[field.key] = variables[0]
        else:
            values[field.key] = field.read_words([*map(str, words)]) if words else True
    return values
