"""What a job will do, whichever kind of profile it came from and wherever it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from engines.jobs.words import Options, Word

Step = tuple[Word, ...]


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
    guards: tuple[str, ...] = ()  # more of them, which may end the job just before its steps
    functions: tuple[str, ...] = ()  # shell functions that the steps may call
    continues: str | None = None  # the job whose checkpoint this one starts from
    after: str | None = None  # the Slurm job that must end first
    log_dir: Path | None = None
    code: Path | None = None  # the file or folder whose git commit the job records
    notes: tuple[str, ...] = ()  # what the script needs in order to run elsewhere
