"""An MLX model that streams its experts from disk: our workload, or the user's own script."""

from engines.prefetch.log_reader import PrefetchReader
from profiles.kinds.prefetch import checking, planning
from profiles.kinds.prefetch.spec import PrefetchSpec
from profiles.kinds.runner import Runner

RUNNER = Runner(
    PrefetchSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    PrefetchReader,
    checking.outline,
    checking.summary,
)
