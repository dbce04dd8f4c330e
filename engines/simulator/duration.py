"""A whole run's time: its steps, and the evaluations, checkpoints and restarts between them."""

import math
from typing import NamedTuple

from engines.megatron import space
from engines.megatron.config import MegatronConfig
from engines.simulator.pipeline import FORWARD_SHARE
from engines.simulator.scenario import Scenario
from engines.simulator.step_time import Times

_NODE_GB_S, _MOST_GB_S = 1.0, 40.0  # assumed of a shared file system
_SAVE_PLANNING_S = 10  # the ranks agree on who writes what
_LARGEST = 10**15


class Duration(NamedTuple):
    training_s: float
    evaluation_s: float
    saving_s: float
    starting_s: float
    jobs: int

    @property
    def total_s(self) -> float:
        return self.training_s + self.evaluation_s + self.saving_s + self.starting_s


def storage_gb_s(run: MegatronConfig, scenario: Scenario) -> float:
    nodes = math.ceil(run.ranks / scenario.gpu.per_node)
    return scenario.storage_gb_s or min(nodes * _NODE_GB_S, _MOST_GB_S)


def transfer_s(run: MegatronConfig, scenario: Scenario) -> float:
    """To write a checkpoint, or to read one."""
    return _SAVE_PLANNING_S + space.checkpoint_bytes(run) / storage_gb_s(run, scenario) / 1e9


def save_s(run: MegatronConfig, scenario: Scenario) -> float:
    """For which training waits."""
    if not run.async_save:
        return transfer_s(run, scenario)
    return _SAVE_PLANNING_S + space.checkpoint_bytes(run) / run.ranks / scenario.gpu.host_gb_s / 1e9


def of(run: MegatronConfig, scenario: Scenario, times: Times, steps: float) -> Duration:
    def count(flag: str) -> int:
        """One that only the job will know counts for nothing."""
        value = flag not in run.undecided and getattr(run, flag.replace("-", "_"))
        return value if value and 0 < value < _LARGEST else 0

    forward_s = (sum(times) - times.dp - times.optimizer - times.recompute) * FORWARD_SHARE
    evaluations = count("eval-interval") and steps // count("eval-interval")
    evaluation_s = evaluations * count("eval-iters") * forward_s
    if "save" not in run.given:
        return Duration(steps * sum(times), evaluation_s, 0, 0, 1)
    saves = math.ceil(steps / count("save-interval")) if count("save-interval") else 1
    one_job = Duration(steps * sum(times), evaluation_s, saves * save_s(run, scenario), 0, 1)
    if not (limit_s := 60 * count("exit-duration-in-mins")):
        return one_job
    each_s = transfer_s(run, scenario)
    start_s = scenario.startup_s + each_s
    jobs = math.ceil(one_job.total_s / max(limit_s - start_s, sum(times)))
    saving_s = one_job.saving_s + (jobs - 1) * each_s
    return one_job._replace(saving_s=saving_s, starting_s=jobs * start_s - each_s, jobs=jobs)
