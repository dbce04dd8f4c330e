"""A job on disk. docs/jobs.md describes the files; later releases must keep opening them."""

import json
import os
import re
import secrets
import shutil
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engines.errors import UserError, explained
from engines.files import create_file, make_private_folder, replace_file
from engines.jobs import git, redirected, script
from engines.jobs.plan import JobPlan, Membership, Outputs
from engines.masking import Masker
from engines.validation import first_fault

FORMAT = 1
_OURS = re.compile(
    r"job\.json|profile\.toml|(?:run|restart|batch|sample)\.sh|(?:output|kept)\.log|files|nodes|guard"
    r"|label\.json|changes\.diff|turn\.sh|waiting"
    r"|pid|stop|slurm_id|cluster|(?:exit|started|outcome)\.\d+|\.(?:exit|id|started|moetui-.*)"
)
_GUARD_SILENT_S = 300  # beyond what NFS hides, and what clocks differ by
_YEAR_3000 = 32_503_680_000


class Record(BaseModel):
    """What is known of a job when it is launched. Written once."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int
    name: str
    kind: str
    backend: str
    host: str
    created: float = Field(ge=0, le=_YEAR_3000)
    cwd: str
    log: str = Field(pattern=r"^[^\x00]+$")  # relative to the job folder, or absolute
    git_commit: str | None = None
    git_dirty: bool = False
    continues: str | None = None  # the id of the job whose checkpoint this one starts from
    outputs: Outputs = Outputs()
    membership: Membership | None = None
    fingerprints: tuple[str, ...] = ()  # of the secrets that the job inherited


@dataclass(frozen=True)
class Exit:
    code: int
    time: float


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def hidden(self) -> "JobFolder":
        """Where it is written, until its backend reveals it."""
        return JobFolder(self.path.with_name(f".new-{self.id}"))

    @property
    def script(self) -> Path:
        return self.path / "run.sh"

    @property
    def batch_script(self) -> Path:
        return self.path / "batch.sh"

    @property
    def snapshot(self) -> Path:
        return self.path / "profile.toml"

    @property
    def guard(self) -> Path:
        return self.path / "guard"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    def log(self, record: Record | None) -> Path:
        return self.path / (record.log if record else "output.log")

    def read_record(self) -> Record:
        path = self.path / "job.json"
        with explained(f"read {path}"):
            content = path.read_bytes()
        try:
            fields = json.loads(content)
            version = fields.get("format") if isinstance(fields, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise UserError(f"{path} has format {version}, from a newer moetui: upgrade")
            return Record.model_validate(fields)
        except ValidationError as error:
            raise UserError(f"{path} is damaged: {first_fault(error)}") from error
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def read_exit(self, attempt: int = 0) -> Exit | None:
        """The status that the job wrote for itself. A local job has one attempt, number 0."""
        path = self.path / f"exit.{attempt}"
        with explained(f"read {path}"):
            # Opening the folder makes NFS forget that the file was missing a moment ago.
            if path.name not in os.listdir(self.path):  # noqa: PTH208
                return None
            try:
                return Exit(int(path.read_bytes()), path.stat().st_mtime)
            except ValueError as error:
                raise UserError(f"{path} is damaged: it holds no exit status") from error

    def has_lost_its_guard(self, started: float) -> bool:
        """Of a running job: whether its guard has crashed, has not started, or cannot write."""
        with suppress(OSError):
            names = {"heartbeat", "down"} & {path.name for path in self.guard.iterdir()}
            times = {name: (self.guard / name).stat().st_mtime for name in names}
            alive = max(started, times.get("heartbeat", 0))
            return times.get("down", 0) >= alive or time.time() - alive > _GUARD_SILENT_S
        return False

    def request_stop(self) -> None:
        """Note that the coming exit was asked for, unless the job has exited already."""
        with suppress(OSError, UserError):  # a full disk must not keep a job running
            if self.read_exit() is None:
                self.stop_request.touch(mode=0o600)

    def results(self) -> list[str]:
        """The names of what the job itself has left here, beside moetui's own files."""
        with explained(f"read job {self.id}"):
            return sorted(
                path.name for path in self.path.iterdir() if not _OURS.fullmatch(path.name)
            )

    def remove(self, record: Record | None) -> None:
        with explained(f"delete job {self.id}"):
            log = self.log(record)
            if log.name == f"{self.id}.log":  # the only file of ours outside the folder
                log.unlink(missing_ok=True)
            if not self.hidden.path.exists():
                self.path.rename(self.hidden.path)
            shutil.rmtree(self.hidden.path, ignore_errors=True)  # NFS keeps files that are open


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def create(
    root: Path, plan: JobPlan, *, name: str, kind: str, snapshot: str
) -> tuple[JobFolder, Record]:
    """Write a whole job folder, as yet under its hidden name."""
    job_id = plan.job_id or new_id()
    commit, dirty = git.describe(plan.code or plan.cwd)
    record = Record(
        format=FORMAT,
        name=name,
        kind=kind,
        backend=plan.backend,
        host=socket.gethostname(),
        created=time.time(),
        cwd=str(plan.cwd),
        log=str(plan.log_dir / f"{job_id}.log") if plan.log_dir else "output.log",
        git_commit=commit,
        git_dirty=dirty,
        continues=plan.continues,
        membership=plan.membership,
        outputs=redirected.with_taken(plan.outputs),
        fingerprints=Masker(os.environ.items()).fingerprints(),
    )
    created = JobFolder(root / job_id)
    staged = created.hidden
    try:
        with explained(f"create a job in {root}"):
            make_private_folder(root)
            make_private_folder(staged.path)
            create_file(
                staged.path / "job.json",
                json.dumps(dict(record), indent=2, default=asdict).encode(),
            )
            create_file(staged.snapshot, snapshot.encode())
            if dirty:
                mask = Masker([*os.environ.items(), *((n, str(w)) for n, w in plan.env.items())])
                changes = git.changes(plan.code or plan.cwd, mask)
                create_file(staged.path / git.CHANGES, os.fsencode(changes))
            create_file(staged.script, os.fsencode(script.render(plan)))
            if plan.restart:
                create_file(staged.path / "restart.sh", os.fsencode(script.render(plan.restart)))
            for path, text in plan.files.items():
                _write_program(staged.path / Path(path).relative_to(created.path), text)
            for part, text in plan.guard.items():
                _write_program(staged.guard / part, text)
            # Claims the space for the exit status now, in case the job fills the disk.
            create_file(staged.path / ".exit", b"   \n")
        log = staged.log(record)
        with explained(f"create the log in {plan.log_dir or root}"):
            make_private_folder(log.parent)
            log.touch(mode=0o600, exist_ok=False)
    except BaseException:
        shutil.rmtree(staged.path, ignore_errors=True)
        raise
    return created, record


def add_restart(folder: JobFolder, plan: JobPlan) -> None:
    """The script that the job's guard runs next, with its files."""
    with explained(f"prepare the restart of job {folder.id}"):
        for path, text in {
            **plan.files,
            str(folder.guard / "restart.sh"): script.render(plan),
        }.items():
            _write_program(Path(path), text)


def _write_program(path: Path, text: str) -> None:
    make_private_folder(path.parent)
    replace_file(path, os.fsencode(text))
    path.chmod(0o700)
