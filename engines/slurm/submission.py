"""Hands a job folder to sbatch."""

import getpass
import re
from pathlib import Path

from engines.errors import UserError, explained
from engines.files import create_file, make_private_folder, replace_file
from engines.jobs import slurm
from engines.jobs.folder import JobFolder, Record
from engines.jobs.plan import JobPlan
from engines.slurm import client, queries, survey

_HERE = Path(__file__).parent
_SUBMIT_WITHIN_S = 60


def submit(folder: JobFolder, record: Record, plan: JobPlan) -> None:
    request, log = dict(plan.request or {}), folder.log(record)
    named = request.setdefault("job-name", (re.sub(r"\s", " ", record.name),))
    wanted = _own_log(plan)
    pattern = wanted or queries.as_pattern(str(log))
    directives = [slurm.directive(name, words) for name, words in request.items()]
    with explained(f"prepare job {folder.id}"):
        head = "\n".join(["#!/usr/bin/env bash", *directives, ""]).encode(errors="surrogateescape")
        create_file(folder.hidden.batch_script, head + (_HERE / "batch.sh").read_bytes())
        create_file(folder.hidden.path / "sample.sh", (_HERE / "sample.sh").read_bytes())
        if wanted:  # Slurm fails a job without a word if the folder is missing
            make_private_folder(Path(wanted).parent)
        folder.hidden.path.rename(folder.path)
    options = ["--parsable", f"--output={pattern}", f"--error={pattern}", "--open-mode=append"]
    if plan.after:
        others = [",".join(map(str, request["dependency"]))] if "dependency" in request else []
        options.append(f"--dependency={','.join([*others, f'afterany:{plan.after}'])}")
    script = [str(folder.batch_script), str(folder.path)]
    try:
        said = client.call("sbatch", *options, *script, cwd=record.cwd, timeout_s=_SUBMIT_WITHIN_S)
    except UserError as error:
        raise UserError(f"Slurm did not take the job: {error}") from None
    # Some sites print a notice first.
    if not (ids := re.findall(r"^\d+(?:;[\w.-]+)?$", said, re.M)):
        raise UserError(f"sbatch gave no job id, but {said.strip()[:200]!r}")
    try:
        with explained(f"record job {folder.id}"):
            replace_file(folder.path / "slurm_id", ids[-1].encode())
            if wanted:
                values = {
                    "j": client.number_of(ids[-1]),
                    "x": str(named[0]),
                    "u": getpass.getuser(),
                }
                log.unlink()
                log.symlink_to(queries.log_name(wanted, values | {"A": values["j"]}))
    except UserError:
        cancel(ids[-1])
        raise
    survey.expect(ids[-1])


def cancel(slurm_id: str) -> None:
    client.call("scancel", *client.on_cluster(slurm_id), client.number_of(slurm_id))


def _own_log(plan: JobPlan) -> str | None:
    """The user's `--output`, if its name can be known when the job is submitted."""
    words = (plan.request or {}).get("output", ())
    if len(words) != 1 or not isinstance(words[0], str) or words[0].startswith("/dev/"):
        return None
    folder, _, name = words[0].rpartition("/")
    if "%" in folder or re.search(r"%\d*[^\djJAxu%]", name.replace("%%", "")):
        return None
    return (
        words[0] if words[0].startswith("/") else f"{queries.as_pattern(str(plan.cwd))}/{words[0]}"
    )
