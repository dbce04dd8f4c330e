"""What the front ends call for this kind."""

from profiles.core.hooks import Runner
from profiles.kinds.dts import checking, planning
from profiles.kinds.dts.spec import DtsSpec

RUNNER = Runner(
    DtsSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    "dts",
    checking.outline,
    checking.summary,
)
