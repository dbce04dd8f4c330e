"""What a job will do, whichever kind of profile it came from and wherever it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from engines.jobs.words import Word

Step = tuple[Word, ...]


@dataclass(frozen=True)
class JobPlan:
    steps: tuple[Step, ...]
    cwd: Path
    env: Mapping[str, Word] = field(default_factory=dict)
    setup: tuple[str, ...] = ()  # shell lines: the only text that is run as written
    fallback_bin: Path | None = None  # goes last on PATH
    backend: str = "local"
    log_dir: Path | None = None
    code: Path | None = None  # the file or folder whose git commit the job records
    notes: tuple[str, ...] = ()  # what the script needs in order to run elsewhere
