"""Turns a profile into a scaling run, for one launch."""

from functools import partial

from engines.errors import UserError
from profiles.actions import gate
from profiles.core.profile import Profile
from profiles.kinds.dts.spec import DtsSpec
from tui_app.widgets.dialogs import Dialog, Prompt, Waiting
from tui_app.widgets.review import Review

_ABOUT = "Numbers of ranks to run it on. One rank is always measured, as the baseline."


def ask(profile: Profile) -> Dialog:
    spec = profile.spec()
    if not isinstance(spec, DtsSpec):
        raise UserError('a scaling run needs a profile with kind = "dts"; it may name your script')
    most = max(2, *spec.rank_counts)
    counts = spec.sweep.ranks or sorted({most, *(2**n for n in range(most.bit_length()))})
    policies = [] if spec.script or spec.sweep.policies else ["sweep.policies=queue static"]

    def accept(typed: str) -> Dialog:
        scaled = profile.overridden([f"sweep.ranks={typed}", *policies], [])
        review = partial(Review, f"Scale {profile.name}", partial(gate.prepare, scaled))
        # So that a bad number is refused while it can still be retyped.
        return Waiting("Planning", scaled.script, lambda _: review())

    return Prompt("Scaling run", _ABOUT, accept, ",".join(map(str, counts)))
