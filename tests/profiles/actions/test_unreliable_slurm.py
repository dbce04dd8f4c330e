"""Seeded runs of submit, stop, resume and requeue, while Slurm fails, hangs or says nothing."""

import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.jobs.slurm import backend
from engines.megatron import checkpoints
from profiles.actions import gate, resuming
from profiles.core import profile
from tests.training import stand_in

LIVE = {"PENDING": "queued", "RUNNING": "running"}


class Cluster:
    """Plays the user and the controller. A job that starts runs its real script."""

    def __init__(self, slurm, seed):
        self.slurm, self.chance = slurm, random.Random(seed)
        self.writers = {}  # by --save folder, the first job of the run that wrote it
        self.steps = {}

    def held(self, *states):
        return [job for job in self.slurm.jobs.values() if job["State"] in states]

    def submit(self):
        sets = ["launch.backend=slurm", f"megatron.save={self.chance.choice('abc')}"]
        gate.launch(gate.prepare(profile.load(stand_in()).overridden(sets, [])))

    def resume(self):
        if jobs := store.list_jobs():
            gate.launch(resuming.prepare(self.chance.choice(jobs)))

    def stop(self):
        if jobs := [job for job in store.list_jobs() if job.may_be_live]:
            lookup.stop(self.chance.choice(jobs))

    def start(self):
        waiting = {job["JobID"] for job in self.held(*LIVE)}
        for held in [job for job in self.held("PENDING") if not waiting & {*job["After"]}][:1]:
            folder, attempt = folder_of(held), held.get("RestartCnt", 0)
            if (folder / "stop").exists():  # as batch.sh does
                held["State"] = "COMPLETED"
                return
            if not (folder / "slurm_id").exists():
                (folder / "slurm_id").write_text(held["JobID"])
            (folder / f"started.{attempt}").write_text("n1")
            held["State"] = "RUNNING"
            env = ["env", f"SLURM_RESTART_COUNT={attempt}", f"MOETUI_JOB_FOLDER={folder}"]
            if (
                subprocess.run([*env, "bash", folder / "run.sh"], capture_output=True).returncode
                == 0
            ):
                first = lookup.segments(store.find(folder.name))[0].id
                assert self.writers.setdefault(save_of(held), first) == first

    def end(self, code=0):
        for held in self.held("RUNNING")[:1]:
            attempt = held.get("RestartCnt", 0)
            (folder_of(held) / f"exit.{attempt}").write_text(str(code))
            held.update(State="PENDING" if code else "COMPLETED", RestartCnt=attempt + bool(code))

    def requeue(self):
        self.end(143)

    def weather(self):
        slurm, chance = self.slurm, self.chance
        slurm.refusal = chance.choice([None] * 5 + ["Unable to contact slurm controller"])
        slurm.is_blank = chance.random() < 0.25
        slurm.answer = chance.choice(["{}\n", "{}\n", "Submitted batch job {}\n", "", None])

    def check(self):
        self.slurm.later(seconds=301)
        listed = {job.id: job for job in store.list_jobs()}
        answers = not (self.slurm.refusal or self.slurm.is_blank)
        for held in self.held(*LIVE):
            job = listed[folder_of(held).name]
            if answers and not job.stop_requested:
                assert job.state == LIVE[held["State"]]
            assert job.state != "succeeded"
        running = [*map(save_of, self.held("RUNNING"))]
        assert len(running) == len({*running})
        for name in "abc":
            step = checkpoints.latest(Path(name)) or 0
            assert step >= self.steps.get(name, 0)
            self.steps[name] = step


def folder_of(held):
    return Path(held["Command"].split()[-1])


def save_of(held):
    return profile.profile_of(store.find(folder_of(held).name)).values["megatron", "save"]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_every_job_is_listed_truly_and_no_run_writes_into_another(slurm, seed, monkeypatch):
    monkeypatch.setattr(backend, "_STOP_WITHIN_S", 0)
    cluster = Cluster(slurm, seed)
    moves = "submit resume resume stop start start start end requeue weather weather".split()
    for move in ["submit", *cluster.chance.choices(moves, k=50)]:
        with suppress(UserError):
            getattr(cluster, move)()
        cluster.check()
    assert cluster.writers
