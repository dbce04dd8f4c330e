"""Slurm's own commands, with a time limit and without the user's output settings."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError, explained

TIMEOUT_S = 15
_OUTPUT_SETTINGS = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_")
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")
_USUAL_CONFIGURATIONS = "/etc/slurm /etc/slurm-llnl /run/slurm/conf".split()


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    idle_nodes: int
    nodes: int
    time_limit: str
    gres: str


def is_present() -> bool:
    """A distribution's client may be installed with no cluster, and would then search DNS."""
    sbatch = shutil.which("sbatch")
    if sbatch is None or Path(sbatch).parent not in (Path("/usr/bin"), Path("/bin")):
        return sbatch is not None
    if chosen := os.environ.get("SLURM_CONF"):
        return os.access(chosen, os.R_OK)
    usual = (f"{folder}/slurm.conf" for folder in _USUAL_CONFIGURATIONS)
    return "SLURM_CONF_SERVER" in os.environ or any(os.access(path, os.R_OK) for path in usual)


def is_login_node() -> bool:
    return "SLURM_JOB_ID" not in os.environ and is_present()


def call(*command: str, cwd: str | None = None, timeout_s: float = TIMEOUT_S) -> str:
    """Its output. Raises UserError, with Slurm's own words, if it fails."""
    with explained(f"run {command[0]}"):
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=_environment(command[0]),
                cwd=cwd,
                timeout=timeout_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise UserError(f"{command[0]} gave no answer in {timeout_s:.0f} s") from None
    if done.returncode:
        said = "; ".join(filter(str.strip, done.stderr.splitlines()[-4:]))
        raise UserError(said or f"{command[0]} failed with status {done.returncode}")
    return done.stdout


def on_cluster(slurm_id: str) -> list[str]:
    """sbatch names the cluster, as `id;cluster`, only if it may not be the local one."""
    cluster = slurm_id.partition(";")[2]
    return [f"--clusters={cluster}"] if cluster else []


def number_of(slurm_id: str) -> str:
    return slurm_id.partition(";")[0]


def partitions(timeout_s: float = TIMEOUT_S) -> list[Partition]:
    found: dict[str, Partition] = {}
    for line in call(
        "sinfo", "--noheader", "--format=%P|%a|%F|%l|%G", timeout_s=timeout_s
    ).splitlines():
        match line.strip().split("|"):
            case [marked, "up", counts, time_limit, gres] if counts.count("/") == 3:
                name, (_, idle, _, nodes) = marked.removesuffix("*"), map(int, counts.split("/"))
                if same := found.get(name):  # there is a line for each kind of node
                    idle, nodes, gres = idle + same.idle_nodes, nodes + same.nodes, same.gres
                gres = "" if gres == "(null)" else gres.partition("(")[0]
                found[name] = Partition(name, marked != name, idle, nodes, time_limit, gres)
    return [*found.values()]


def _environment(program: str) -> dict[str, str]:
    """From inside an allocation, its sizes and bindings would leak into the new job."""
    is_a_query = program != "sbatch"  # whose environment becomes the job's
    unwanted = _OUTPUT_SETTINGS * is_a_query + ("SLURM_", "SRUN_") * ("SLURM_JOB_ID" in os.environ)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(unwanted) or name.startswith(_OF_THE_CLUSTER)
    }
    return kept | {"SLURM_TIME_FORMAT": "%s"} if is_a_query else kept
