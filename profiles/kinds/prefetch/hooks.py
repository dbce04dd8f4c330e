"""What the front ends call for this kind."""

from profiles.core.hooks import KindHooks
from profiles.kinds.prefetch import checking, planning
from profiles.kinds.prefetch.spec import PrefetchSpec

HOOKS = KindHooks(
    PrefetchSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    "prefetch",
    checking.describe,
    checking.summary,
)
