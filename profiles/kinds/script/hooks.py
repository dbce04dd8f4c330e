"""What the front ends call for this kind."""

from profiles.core.hooks import Runner
from profiles.kinds.script import checking, importer, launches, planning, showing
from profiles.kinds.script.spec import ScriptSpec

RUNNER = Runner(
    ScriptSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    training=lambda spec: next(iter(launches.of(spec)), None),
    shown=showing.shown,
    export=planning.export,
    importer=importer.read,
)
