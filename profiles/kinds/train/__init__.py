"""Training: the user's script or the built-in trainer, with Megatron's flags."""

from typing import TYPE_CHECKING

from profiles.kinds.runner import Runner
from profiles.kinds.train import checking, planning, preflight
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from engines.logs.reading import Reader


def _reader(*, keep_rows: bool) -> "Reader":
    from engines.megatron.log_reader import TrainingReader  # which a check does without

    return TrainingReader(keep_rows=keep_rows)


RUNNER = Runner(
    TrainSpec,
    planning.plan,
    checking.check,
    preflight.preflight,
    _reader,
    training=lambda spec: spec,
)
