"""What the front ends call for this kind."""

from profiles.core.hooks import KindHooks
from profiles.kinds.script import checking, importer, launches, planning, showing
from profiles.kinds.script.spec import ScriptSpec

HOOKS = KindHooks(
    ScriptSpec,
    planning.plan,
    checking.check,
    checking.preflight,
    training=lambda spec: next(iter(launches.of(spec)), None),
    shown=showing.shown,
    export=planning.export,
    importer=importer.read,
)
