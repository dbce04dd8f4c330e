"""Tells when a launch would put heavy work on a cluster's login node."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from engines.jobs.slurm import client
from profiles.core.schema import Spec
from profiles.kinds.train.spec import TrainSpec

RULE = "login-node"
_HEAVY = re.compile(r"python[\d.]*|torchrun|vllm|deepspeed|accelerate|mpi(run|exec)")
_SENDS_ELSEWHERE = {"srun", "sbatch", "salloc", "ssh"}


def findings(plan: JobPlan, *, is_plain_command: bool) -> list[Finding]:
    if plan.backend != "local" or not client.is_login_node():
        return []
    programs = {PurePosixPath(str(word)).name for step in plan.steps for word in step}
    is_light = is_plain_command and not any(map(_HEAVY.fullmatch, programs))
    if programs & _SENDS_ELSEWHERE or is_light or (plan.ending and not plan.is_heavy):
        return []
    message = "this would run on the login node, which others share, and not through Slurm"
    return [Finding("warning", RULE, message, ("launch.backend",))]


def without_its_gpus(plan: JobPlan, spec: Spec) -> JobPlan:
    """The built-in trainer would take any GPUs that it sees, and a login node's are shared."""
    if (
        isinstance(spec, TrainSpec)
        and spec.is_builtin
        and plan.backend == "local"
        and client.is_login_node()
    ):
        return replace(plan, env={"CUDA_VISIBLE_DEVICES": "", **plan.env})
    return plan
