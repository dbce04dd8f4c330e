"""Training: the user's script or the built-in trainer, with Megatron's flags."""

from engines.megatron.log_reader import TrainingReader
from profiles.kinds.runner import Runner
from profiles.kinds.train import checking, planning, preflight
from profiles.kinds.train.spec import TrainSpec

RUNNER = Runner(TrainSpec, planning.plan, checking.check, preflight.preflight, TrainingReader)
