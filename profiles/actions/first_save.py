"""Warns of a job that its time limit would end before it has saved anything."""

from contextlib import suppress

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs.slurm import batch_script
from engines.megatron.args import MegatronArgs
from engines.megatron.flags.spec import Undecided
from profiles.actions import checks
from profiles.core.profile import Profile
from profiles.kinds.train import checking

_SAVES_ON_ITS_WAY_OUT = {"exit-duration-in-mins", "exit-signal-handler", "exit-interval"}


def findings(profile: Profile, limit: str | None) -> list[Finding]:
    limit_s = batch_script.seconds_of(limit or "")
    spec = checks.training_of(profile) if limit_s else None
    if not limit_s or spec is None or spec.is_builtin:
        return []
    given = MegatronArgs(spec.words).given.keys()
    if not {"save", "save-interval", "num-layers"} <= given or given & _SAVES_ON_ITS_WAY_OUT:
        return []
    from engines.simulator import admission, hardware
    from engines.simulator.scenario import Scenario

    gpu = hardware.GPUS.get(spec.simulator.gpu or "", hardware.GPUS[hardware.DEFAULT_GPU])
    with suppress(UserError, Undecided):
        run = checking.config_of(spec)
        steps = min(run.save_interval or 0, run.train_iters or run.save_interval or 0)
        step_s = admission.admit(run, Scenario(gpu))[0].step_s
        if steps * step_s > limit_s:
            message = (
                f"the first save, at step {steps:,}, would come after about"
                f" {steps * step_s / 3600:.1f} h on {gpu.name}, and the time limit is"
                f" {limit_s / 3600:.1f} h: lower --save-interval, or set guard.save_before_limit"
            )
            key = "megatron.save-interval"
            fix = {key: str(max(1, int(limit_s / step_s / 3)))}
            return [Finding("warning", "late-first-save", message, (key,), fix)]
    return []
