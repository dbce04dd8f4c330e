"""The dialogs that lead from a model, GPUs and a token budget to a new profile."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rich.text import Text

from engines.errors import UserError
from engines.planning import tokens
from engines.simulator.space import Layout
from profiles.core.profile import Profile
from profiles.document import store
from profiles.estimating import cases, search_options
from profiles.estimating.cases import Case
from profiles.estimating.planning import Plan, Planner
from profiles.importing.writing import names_for
from profiles.kinds.simulation import definitions
from tui_app import plan_words
from tui_app.panes.simulator.searching import Search
from tui_app.widgets.dialogs import Choice, Choose, ConfirmPage, Dialog, Page, Prompt, Waiting
from tui_app.widgets.text import literal

_MODEL = "Which model? A config.json, its folder, a Hugging Face name, or any profile or script."
GPUS_QUESTION = (
    "On how many GPUs? You may also fix sizes and allow FP8:\n"
    "256 ep=8 fp8 keeps EP at 8, and <=256 also tries fewer GPUs."
)


def search_for(case: Case, typed: str, apply: Callable[[Case, Layout], object]) -> Dialog:
    """From the answer to GPUS_QUESTION."""
    count, *pins = typed.replace("<= ", "<=").split() or [""]
    if not (count.removeprefix("<=").isdecimal() and len(count) < 10):
        raise UserError(f"must be a whole number, not {count!r}")
    profile, flags = search_options.pinned(
        case.profile, [pin for pin in pins if pin.lower() != "fp8"]
    )
    pinned = replace(cases.of(profile), scenario=case.scenario) if flags else case
    constraints = search_options.constraints(
        pinned, flags, allows_fp8="fp8" in map(str.lower, pins), is_upper_bound="<=" in count
    )

    def chosen(layout: Layout) -> object:
        """With the pins among its changes."""
        fix = {**search_options.differences(case, pinned), **layout.fix}
        return apply(case, layout._replace(fix=fix))

    return Search(pinned, int(count.removeprefix("<=")), chosen, constraints)


@dataclass(frozen=True)
class Planning:
    current: Profile
    done: Callable[[Path], None]  # is given the new profile

    def start(self) -> Dialog:
        def accept(typed: str) -> Dialog:
            return Waiting("Reading the model", partial(self._read, typed.strip()), self._ask_gpu)

        is_training = self.current.kind_or_default.name in cases.KINDS
        return Prompt("Plan a run", _MODEL, accept, self.current.name * is_training)

    def _read(self, reference: str) -> tuple[Case, list[str], str]:
        profile, published = self.current, None
        if reference != self.current.name:
            file, published = cases.located(reference)
            profile = cases.profiles_in(file)[0][1]
        (stem,) = names_for(Path(f"{profile.name}.toml"), 1)
        case = cases.of(profile).with_published(published)
        return case, [*definitions.gpus()], store.free_name(f"{stem}-run")

    def _ask_gpu(self, read: tuple[Case, list[str], str]) -> Dialog:
        case, gpus, name = read
        choices = [Choice(gpu, partial(self._ask_tokens, case, gpu, name)) for gpu in gpus]
        return Choose("Plan a run", "On which GPU?", choices, case.scenario.gpu.name)

    def _ask_tokens(self, case: Case, gpu: str, name: str) -> Dialog:
        def prepare(budget: float) -> Planner:
            scenario = replace(cases.of(case.profile, gpu).scenario, tokens=budget)
            return Planner(replace(case, scenario=scenario))

        def accept(typed: str) -> Dialog:
            work = partial(prepare, tokens.parse(typed))
            return Waiting("Preparing", work, partial(self._ask_count, name))

        usual = tokens.spell(case.scenario.tokens) if case.scenario.tokens else ""
        return Prompt("Plan a run", "For how many tokens? As in 300B or 2T.", accept, usual)

    def _ask_count(self, name: str, planner: Planner) -> Dialog:
        def chosen(_: Case, layout: Layout) -> Dialog:
            return self._ask_name(planner, layout, name)

        accept = partial(search_for, planner.case, apply=chosen)
        return Prompt(
            "Plan a run", GPUS_QUESTION, accept, str(planner.case.launch.world_size or "")
        )

    def _ask_name(self, planner: Planner, layout: Layout, name: str) -> Dialog:
        def work(typed: str) -> tuple[Plan, Path]:
            if store.exists(path := store.path_for(typed)):
                raise UserError(f"a profile named {path.stem} exists already")
            return planner.plan(layout, names_for(path, 1)[0]), path

        def accept(typed: str) -> Dialog:
            return Waiting("Planning", partial(work, typed), self._review)

        return Prompt("Plan a run", "Name of the run and its profile", accept, name)

    def _review(self, made: tuple[Plan, Path]) -> Dialog:
        plan, path = made
        if plan.faults:
            return Page("This plan cannot run", _text(plan))
        steps = plan_words.next_steps(plan, shlex.quote(path.stem))
        save = partial(Waiting, "Saving", partial(plan.write, path), self.done)
        return ConfirmPage(f"Save as {path.stem}?", _text(plan, steps), save)


def _text(plan: Plan, next_steps: Sequence[str] = ()) -> Text:
    data = (
        f"{prefix}: {tokens} tokens, {share} of the run, {epochs} epochs" if tokens else prefix
        for prefix, tokens, share, epochs in plan_words.source_rows(plan)
    )
    assumed = (f"  {each.key} = {each.value}: {each.why}" for each in plan.assumptions)
    lines = [*plan_words.summary(plan), *data, *plan_words.remarks(plan), *next_steps, ""]
    lines += ["Assumed; each is a field of the profile:", *assumed]
    return literal(plan.profile.masker()("\n".join(lines)))
