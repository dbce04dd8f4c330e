"""The user's own bash or sbatch script. It stays the job, and the profile holds only edits."""

from typing import TYPE_CHECKING

from profiles.kinds.runner import Runner
from profiles.kinds.script import checking, launches, planning, showing
from profiles.kinds.script.spec import ScriptSpec

if TYPE_CHECKING:
    from engines.logs.reading import Reader


def _reader(*, keep_rows: bool) -> "Reader":
    from engines.log_reader import AnyReader  # which a check does without

    return AnyReader(keep_rows=keep_rows)


RUNNER = Runner(
    ScriptSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    _reader,
    training=lambda spec: next(iter(launches.of(spec)), None),
    shown=showing.shown,
    export=planning.export,
)
