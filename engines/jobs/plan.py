"""What a job will do, whichever kind of profile it came from and wherever it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from engines.jobs.words import Options, Word

Step = tuple[Word, ...]


@dataclass(frozen=True)
class Batch:
    """The request of a user's own batch script, which sbatch gets as it is written."""

    directives: tuple[str, ...]
    arguments: tuple[str, ...]  # for sbatch's command line
    options: Mapping[str, str | None]  # what the two come to


@dataclass(frozen=True)
class Outputs:
    """Glob patterns of the files that a job writes its output to, apart from its own log."""

    SLURM_ID: ClassVar[str] = "{slurm_id}"

    main: tuple[str, ...] = ()  # these get the training's output in place of the log
    others: tuple[str, ...] = ()
    taken: tuple[str, ...] = ()  # paths that match, but were another job's already


@dataclass(frozen=True)
class Membership:
    """Of a point in a grid."""

    group: str
    number: int  # a point that is run again keeps it
    lane: int  # the jobs of one lane take turns
    at_once: int  # lanes


@dataclass(frozen=True)
class JobPlan:
    steps: tuple[Step, ...]
    cwd: Path
    env: Mapping[str, Word] = field(default_factory=dict)
    setup: tuple[str, ...] = ()  # shell lines: the only text that is run as written
    fallback_bin: Path | None = None  # goes last on PATH
    backend: str = "local"
    request: Options | None = None  # sbatch's options, for a Slurm job
    prologue: tuple[str, ...] = ()  # shell lines of our own, before `setup`
    prechecks: tuple[str, ...] = ()  # more of them, which may end the job just before its steps
    restart: "JobPlan | None" = None  # written to restart.sh, which a precheck may run instead
    traps: tuple[str, ...] = ()  # with these the steps run in the background, so that traps can
    functions: tuple[str, ...] = ()  # shell functions that the steps may call
    continues: str | None = None  # the job whose checkpoint this one starts from
    after: tuple[str, ...] = ()  # the jobs that must end first; under Slurm, by Slurm's ids
    membership: Membership | None = None
    log_dir: Path | None = None
    code: Path | None = None  # the file or folder whose git commit the job records
    notes: tuple[str, ...] = ()  # what the script needs in order to run elsewhere
    guard: Mapping[str, str] = field(default_factory=dict)  # texts for the job's `guard` folder
    # The rest is for a script of the user's own.
    job_id: str | None = None  # chosen beforehand, since the copies name each other
    files: Mapping[str, str] = field(default_factory=dict)  # texts for the job's folder, by path
    ending: tuple[str, ...] = ()  # shell lines that start it, in place of steps
    batch: Batch | None = None
    outputs: Outputs = Outputs()
    preview: str | None = None  # what is shown in place of the job's script
    warnings: tuple[str, ...] = ()
    is_heavy: bool = False  # it trains on the machine that it runs on
    snapshot: Mapping[tuple[str, ...], str] = field(default_factory=dict)  # over the profile's

    def sbatch_option(self, name: str) -> str | None:
        """Empty for one that is given without a value."""
        if self.batch:
            return self.batch.options[name] or "" if name in self.batch.options else None
        words = (self.request or {}).get(name)
        return None if words is None else ",".join(map(str, words))
