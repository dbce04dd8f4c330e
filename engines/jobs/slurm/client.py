"""Slurm's own commands, with a time limit and without the user's output settings."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from engines.errors import UserError, explained

TIMEOUT_S = 15
_PING_S = 2
_CUT_OFF = re.compile(
    r"(?i)timed out|zero bytes|connection reset|receive failure|unexpected message"
)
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


class NoAnswer(UserError):
    """The controller may have done what was asked, or may not."""


def is_present() -> bool:
    """A distribution's client may be installed with no cluster."""
    if (sbatch := shutil.which("sbatch")) is None:
        return False
    if Path(sbatch).resolve().parent not in (Path("/usr/bin"), Path("/bin")):
        return True
    if "SLURM_CONF" in os.environ:
        return _configuration() is not None
    return bool("SLURM_CONF_SERVER" in os.environ or _configuration() or _is_found_by_dns())


def cluster_name() -> str:
    """Of the cluster that this machine submits to. Empty if only the controller can tell."""
    return _name_in(_configuration())


def _configuration() -> str | None:
    usual = [f"{folder}/slurm.conf" for folder in _USUAL_CONFIGURATIONS]
    paths = [os.environ["SLURM_CONF"]] if "SLURM_CONF" in os.environ else usual
    return next((path for path in paths if os.access(path, os.R_OK)), None)


@cache
def _name_in(configuration: str | None) -> str:
    with suppress(OSError):
        text = Path(configuration).read_text(errors="replace") if configuration else ""
        return "".join(re.findall(r"(?im)^\s*ClusterName\s*=\s*([\w.-]+)", text)[-1:])
    return ""


@cache
def _is_found_by_dns() -> bool:
    with suppress(UserError):
        return " UP" in call("scontrol", "ping", timeout_s=_PING_S)
    return False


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
                env=environment(command[0]),
                cwd=cwd,
                timeout=timeout_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{command[0]} gave no answer in {timeout_s:.0f} s") from None
    if done.returncode:
        said = "; ".join(filter(str.strip, done.stderr.splitlines()[-4:]))
        is_cut_off = done.returncode < 0 or _CUT_OFF.search(done.stderr)
        raise (NoAnswer if is_cut_off else UserError)(
            said or f"{command[0]} failed with status {done.returncode}"
        )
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


def environment(program: str) -> dict[str, str]:
    """From inside an allocation, its sizes and bindings would leak into the new job."""
    is_a_query = program != "sbatch"  # whose environment becomes the job's
    unwanted = _OUTPUT_SETTINGS * is_a_query + ("SLURM_", "SRUN_") * ("SLURM_JOB_ID" in os.environ)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(unwanted) or name.startswith(_OF_THE_CLUSTER)
    }
    return kept | {"SLURM_TIME_FORMAT": "%s"} if is_a_query else kept
