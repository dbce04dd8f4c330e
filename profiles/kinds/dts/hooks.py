"""What the front ends call for this kind."""

from profiles.core.hooks import KindHooks
from profiles.kinds.dts import checking, planning, results
from profiles.kinds.dts.spec import DtsSpec

HOOKS = KindHooks(
    DtsSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    "dts",
    checking.describe,
    checking.summary,
    continued=results.continued,
)
