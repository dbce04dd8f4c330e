"""Hands a job folder to sbatch."""

import getpass
import os
import re
from pathlib import Path
from typing import NamedTuple

from engines.errors import UserError, explained
from engines.files import create_file, replace_file
from engines.jobs.folder import JobFolder, Record
from engines.jobs.plan import Batch, JobPlan
from engines.jobs.slurm import batch_script, client, queries, queue_cache
from engines.jobs.words import Options

_HERE = Path(__file__).parent
_SUBMIT_WITHIN_S, _TRY_WITHIN_S = 60, 10
# Some sites print a notice first, or wrap sbatch so that it ignores --parsable.
_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?\s*$", re.M)


class _Request(NamedTuple):
    head: list[str]  # of the batch script
    arguments: list[str]
    name: str
    dependency: str | None
    own_log: str | None  # the user's `--output`, if its name is known once the job has an id
    own_errors: str | None = None


def submit(folder: JobFolder, record: Record, plan: JobPlan) -> None:
    log = folder.log(record)
    request = _of_a_script(plan, plan.batch) if plan.batch else _of_a_profile(plan, record, log)
    wanted, options = request.own_log, ["--parsable", *request.arguments]
    with explained(f"prepare job {folder.id}"):
        head = "\n".join(["#!/usr/bin/env bash", *request.head, ""])
        batch = head.encode(errors="surrogateescape") + (_HERE / "batch.sh").read_bytes()
        create_file(folder.hidden.batch_script, batch)
        create_file(folder.hidden.path / "sample.sh", (_HERE / "sample.sh").read_bytes())
        for path in filter(None, [wanted, request.own_errors]):
            Path(path).parent.mkdir(parents=True, exist_ok=True)  # or Slurm fails without a word
        if cluster := client.cluster_name():
            create_file(folder.hidden.path / "cluster", cluster.encode())
        folder.hidden.path.rename(folder.path)
    if plan.after:
        after = ":".join(["afterany", *map(client.number_of, plan.after)])
        conditions = filter(None, [request.dependency, after])
        options.append(f"--dependency={','.join(conditions)}")
    script = [str(folder.batch_script), str(folder.path)]
    try:
        said = client.call("sbatch", *options, *script, cwd=record.cwd, timeout_s=_SUBMIT_WITHIN_S)
    except client.NoAnswer:
        return  # it may be queued: the backend looks for it, and the job records its own id
    except UserError as error:
        raise UserError(f"Slurm did not take the job: {error}") from None
    if not (ids := [";".join(filter(None, each)) for each in _ID.findall(said)]):
        return
    try:
        with explained(f"record job {folder.id}"):
            replace_file(folder.path / "slurm_id", ids[-1].encode())
            if wanted:
                values = {"j": client.number_of(ids[-1]), "x": request.name, "u": getpass.getuser()}
                log.unlink()
                log.symlink_to(queries.log_name(wanted, values | {"A": values["j"]}))
    except UserError:
        cancel(ids[-1])
        raise
    queue_cache.expect(ids[-1])


def refusal(request: Options) -> str | None:
    """Why Slurm would not take a job with these options, if it says."""
    options = (str(batch_script.option(name, words)) for name, words in request.items())
    try:
        client.call("sbatch", "--test-only", *options, "--wrap=true", timeout_s=_TRY_WITHIN_S)
    except UserError as error:
        return None if isinstance(error, client.NoAnswer) else str(error)
    return None


def cancel(slurm_id: str) -> None:
    client.call("scancel", *client.on_cluster(slurm_id), client.number_of(slurm_id))


def _of_a_profile(plan: JobPlan, record: Record, log: Path) -> _Request:
    request = dict(plan.request or {})
    request.setdefault("job-name", (re.sub(r"\s", " ", record.name),))
    given = {name: ",".join(map(str, words)) for name, words in request.items()}
    own = _own_log(given.get("output"), plan.cwd)
    pattern = own or queries.as_pattern(str(log))
    head = [batch_script.directive(name, words) for name, words in request.items()]
    head.append("export PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1}")
    arguments = [f"--output={pattern}", f"--error={pattern}", "--open-mode=append"]
    return _Request(head, arguments, given["job-name"], given.get("dependency"), own)


def _of_a_script(plan: JobPlan, batch: Batch) -> _Request:
    """Its output goes where sbatch would send it."""
    given = batch.options
    cwd = plan.cwd / (given.get("chdir") or "")
    usual = None if "array" in given else "slurm-%j.out"
    output = os.environ.get("SBATCH_OUTPUT") or given.get("output") or usual
    return _Request(
        [*batch.directives, "sampler_delay=10  # so that the script's first step is step 0"],
        [*batch.arguments],
        given.get("job-name") or os.environ.get("SBATCH_JOB_NAME", ""),
        given.get("dependency"),
        _own_log(output, cwd),
        _own_log(given.get("error"), cwd),
    )


def _own_log(pattern: str | None, cwd: Path) -> str | None:
    if not pattern or not queries.is_known_when_submitted(pattern):
        return None
    return pattern if pattern.startswith("/") else f"{queries.as_pattern(str(cwd))}/{pattern}"
