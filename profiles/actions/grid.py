"""A group of runs that differ in a few settings. Each goes through the launch gate."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs import groups, labels, store
from engines.jobs.groups import Group
from engines.jobs.job import Job
from engines.jobs.plan import Membership
from engines.masking import is_secret
from profiles.actions import gate, grid_outputs, resuming, stopping
from profiles.actions.gate import LaunchRequest
from profiles.core.profile import InvalidProfile, Profile, profile_of
from profiles.document.values import dotted, parse_key

MOST_POINTS = 256
_AT_ONCE = {"local": 1, "slurm": 4}
_LONGEST_VALUE = 24  # in a name
# A comma in brackets or quotes is part of a value.
_VALUE = re.compile(r"""(?:\[[^\]]*\]|\([^)]*\)|\{[^}]*\}|"[^"]*"|'[^']*'|[^,])+""")
_SHORT = {
    "tensor-model-parallel-size": "tp",
    "pipeline-model-parallel-size": "pp",
    "expert-model-parallel-size": "ep",
    "context-parallel-size": "cp",
    "micro-batch-size": "mbs",
    "global-batch-size": "gbs",
}


@dataclass(frozen=True)
class Point:
    name: str
    number: int
    request: LaunchRequest | None  # None if no command can be made of it
    findings: Sequence[Finding]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Grid:
    """Checked, and not yet launched."""

    group: str
    points: list[Point]
    at_once: int
    changes: Sequence[str] = ()  # that keep the points' outputs apart

    @property
    def valid(self) -> list[Point]:
        return [point for point in self.points if not point.errors]

    @property
    def warnings(self) -> list[str]:
        """Each once, with the point's name unless all have it."""
        said = Counter(f.message for point in self.valid for f in dict.fromkeys(point.findings))
        return [
            *dict.fromkeys(
                finding.message
                if said[finding.message] == len(self.valid)
                else f"{point.name}: {finding.message}"
                for point in self.valid
                for finding in point.findings
            )
        ]


def prepare(profile: Profile, axes: Sequence[str], at_once: int | None = None) -> Grid:
    """Each of `axes` is KEY=A,B. A point that is invalid says why, and raises nothing."""
    values = values_of(profile, axes)
    group = groups.new_id(_for_a_path(profile.name)[:40])
    settings = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    names = _names(settings, values, profile)
    folders = _distinct([*map(_for_a_path, names)])
    refusals, profiles = {}, {}
    for folder, name, own in zip(folders, names, settings, strict=True):
        try:
            changed = profile.overridden([f"{key}={text}" for key, text in own.items()], [])
            profiles[folder] = replace(changed, name=name)
        except UserError as error:
            refusals[folder] = [Finding("error", "profile", str(error))]
    profiles, changes = grid_outputs.apart(profiles, group)
    points = [
        _checked(name, number, partial(gate.prepare, profiles[folder]))
        if folder in profiles
        else Point(name, number, None, refusals[folder])
        for number, (folder, name) in enumerate(zip(folders, names, strict=True))
    ]
    backends = (_AT_ONCE[point.request.plan.backend] for point in points if point.request)
    return Grid(group, points, at_once or min(backends, default=1), changes)


def prepare_again(group: Group, at_once: int | None = None) -> Grid:
    """Of its failed points. One that has saved a checkpoint goes on from there."""
    if not group.failed:
        raise UserError(f"no point of {group.id} has failed")
    places = group.places
    points = [_checked(j.name, places[j.id].number, partial(_again, j)) for j in group.failed]
    return Grid(group.id, points, at_once or places[group.jobs[0].id].at_once)


def launch(grid: Grid, *, force: bool = False, on_login_node: bool = False) -> Iterator[Job]:
    """The valid points, or with `force` all that have a command.

    They run in as many lanes as may run at once. A job waits for all before it in its lane, and not
    just for the last, since that one may be stopped while it waits.
    """
    lanes: list[list[Job]] = [[] for _ in range(min(grid.at_once, MOST_POINTS))]
    if earlier := groups.of(store.list_jobs()).get(grid.group):
        for job in (job for job in earlier.jobs if job.is_live):
            lanes[earlier.places[job.id].lane % len(lanes)].append(job)
    for point in grid.points if force else grid.valid:
        if (request := point.request) is None:
            continue
        lane, plan = min(range(len(lanes)), key=lambda each: len(lanes[each])), request.plan
        alike = (job for job in lanes[lane] if job.record and job.record.backend == plan.backend)
        ahead = [job.slurm_id if plan.backend == "slurm" else job.id for job in alike]
        plan = replace(
            plan,
            after=(*plan.after, *filter(None, ahead)),
            membership=Membership(grid.group, point.number, lane, grid.at_once),
        )
        job = gate.launch(replace(request, plan=plan), force=force, on_login_node=on_login_node)
        lanes[lane].append(job)
        yield job


def stop(group: Group, grace_s: float | None = None) -> list[Job]:
    """The last first, or the end of one would set the next going."""
    problems = []
    last_first = group.jobs[::-1]
    for job in sorted(last_first, key=lambda job: job.state == "running"):
        try:
            if job.may_be_live:
                stopping.stop(job, grace_s)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))
    return groups.of(store.list_jobs()).get(group.id, group).points


def _again(job: Job) -> LaunchRequest:
    with suppress(UserError):
        if not (request := resuming.prepare(job)).is_blocked:
            return request
    return gate.prepare(profile_of(job))


def _checked(name: str, number: int, make: Callable[[], LaunchRequest]) -> Point:
    try:
        request = make()
    except InvalidProfile as error:
        return Point(name, number, None, error.findings)
    except UserError as error:
        return Point(name, number, None, [Finding("error", "profile", str(error))])
    return Point(name, number, request, request.findings)


def values_of(profile: Profile, axes: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for axis in axes:
        typed, _, rest = axis.partition("=")
        key, values = parse_key(typed), [*filter(None, map(str.strip, _VALUE.findall(rest)))]
        if not (all(key) and values):
            raise UserError(
                f"--grid {typed}: expected a key, = and values, as in megatron.lr=1e-4,3e-4"
            )
        if len(key) == 1 and not profile.kind.knows(key):
            is_a_variable = profile.is_a_scripts and not any(map(str.islower, typed))
            key = parse_key(f"{'vars' if is_a_variable else 'megatron'}.{typed.strip()}")
        if dotted(key) in found:
            raise UserError(f"--grid {typed}: this key is given twice")
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise UserError(f"--grid {typed}: {twice[0]} is given twice")
        found[dotted(key)] = values
    if not found:
        raise UserError("a grid needs a key, = and values, as in megatron.lr=1e-4,3e-4")
    if (count := math.prod(map(len, found.values()))) > MOST_POINTS:
        raise UserError(f"a grid has at most {MOST_POINTS} points, and this one has {count}")
    return found


def _names(
    settings: list[dict[str, str]], values: dict[str, list[str]], profile: Profile
) -> list[str]:
    """By what differs. A value that is secret or long goes by its place in its list."""
    keys = [key for key in values if len(values[key]) > 1] or [*values]
    mask = profile.masker()

    def one(key: str, text: str) -> str:
        name = parse_key(key)[-1]
        is_fit = len(text) <= _LONGEST_VALUE and text.isprintable() and mask(text) == text
        shown = text if is_fit and not is_secret(name) else f"#{values[key].index(text) + 1}"
        return f"{_SHORT.get(name) or name.removeprefix('moe-').removeprefix('router-')}={shown}"

    names = (",".join(one(key, own[key]) for key in keys) for own in settings)
    return _distinct([name[: labels.LONGEST_NAME - 4] for name in names])


def _for_a_path(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.+-]+", "_", name.replace("=", "-"))[:120].strip("._-") or "run"


def _distinct(names: list[str]) -> list[str]:
    """Also on a file system that ignores letter case."""
    are_distinct = len({name.lower() for name in names}) == len(names)
    return names if are_distinct else [f"{name}-{n}" for n, name in enumerate(names, 1)]
