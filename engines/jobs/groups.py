"""The jobs of one grid, and finding jobs by what they are called."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from engines.errors import UserError
from engines.jobs import folder, store
from engines.jobs.job import Job
from engines.jobs.plan import Membership

_STATES = ("running", "queued", "failed", "lost", "stopped", "succeeded")


@dataclass(frozen=True)
class Group:
    id: str
    jobs: list[Job]  # oldest first, with earlier tries and continuations
    places: dict[str, Membership]  # by job

    @property
    def points(self) -> list[Job]:
        """The latest job of each point, in the grid's order."""
        latest = {self.places[job.id].number: job for job in self.jobs}
        return [latest[number] for number in sorted(latest)]

    @property
    def failed(self) -> list[Job]:
        return [j for j in self.points if j.state in ("failed", "lost") and not j.may_be_live]

    @property
    def counts(self) -> dict[str, int]:
        """Of points by state, with the state that says most of the group first."""
        counts = Counter[str](job.state for job in self.points)
        return {state: counts[state] for state in _STATES if counts[state]}


def new_id(stem: str) -> str:
    return f"{stem}-{time.strftime('%m%d')}-{folder.new_id()[-store.SHORT_ID_LENGTH :]}"


def of(jobs: Iterable[Job]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    records = ((job.record, job) for job in jobs if job.record)
    for record, job in sorted(records, key=lambda pair: pair[0].created):
        if place := record.membership:
            group = groups.setdefault(place.group, Group(place.group, [], {}))
            group.jobs.append(job)
            group.places[job.id] = place
    return groups


def find(reference: str) -> Group | None:
    """By its id, the last part of that, or its name if no job or file has that name."""
    if "/" in reference or store.find(reference):
        return None
    jobs = store.list_jobs()
    every = of(jobs).values()
    found = [g for g in every if reference in (g.id, g.id[-store.SHORT_ID_LENGTH :])]
    if not (found or os.path.lexists(reference) or any(job.name == reference for job in jobs)):
        found = [group for group in every if group.id.rsplit("-", 2)[0] == reference]
    if len(found) > 1:
        ids = ", ".join(group.id for group in found[-5:])
        raise UserError(f"{len(found)} groups are called {reference}: name one, such as {ids}")
    return found[0] if found else None


def named(name: str) -> Job | None:
    """Of a chain, or of a point that was run again, the latest."""
    jobs = [job for job in store.list_jobs() if job.name == name]
    earlier = {job.record.continues for job in jobs if job.record}
    for group in of(jobs).values():
        earlier |= group.places.keys() - {job.id for job in group.points}
    jobs = [job for job in jobs if job.id not in earlier]
    if len(jobs) > 1:
        ids = ", ".join(job.id for job in jobs[:5])
        raise UserError(f"{len(jobs)} jobs are called {name}: name one by its id, such as {ids}")
    return jobs[0] if jobs else None


def matches(job: Job, text: str) -> bool:
    """Whether each word is in its name, note, group or id, in any letter case."""
    said = " ".join(filter(None, [job.name, job.label.note, job.group, job.id])).casefold()
    return all(word in said for word in text.casefold().split())
