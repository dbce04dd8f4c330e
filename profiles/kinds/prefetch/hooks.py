"""What the front ends call for this kind."""

from profiles.core.hooks import Runner
from profiles.kinds.prefetch import checking, planning
from profiles.kinds.prefetch.spec import PrefetchSpec

RUNNER = Runner(
    PrefetchSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    "prefetch",
    checking.outline,
    checking.summary,
)
