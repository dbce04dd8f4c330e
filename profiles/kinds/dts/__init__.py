"""Work for the distributed task scheduler: quantising, timed stand-ins, or the user's script."""

from engines.dts.log_reader import DtsReader
from profiles.kinds.dts import checking, planning
from profiles.kinds.dts.spec import DtsSpec
from profiles.kinds.runner import Runner

RUNNER = Runner(
    DtsSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    DtsReader,
    checking.outline,
    checking.summary,
)
