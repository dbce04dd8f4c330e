"""From a model, GPUs and a token budget to a profile that is ready to submit."""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding, Fix
from engines.megatron import space
from engines.megatron.args import key_of
from engines.megatron.rules.dispatch import BACKEND
from engines.planning import budget, data
from engines.planning.budget import Assumption, Choices
from engines.planning.tokens import spell
from engines.simulator import batch, duration
from engines.simulator.estimate import Estimate
from engines.simulator.space import Layout
from profiles.actions import checks
from profiles.core.profile import EXTENDS, Profile
from profiles.core.script_keys import SOURCE
from profiles.document import store
from profiles.document.values import as_text, dumps, parse_key
from profiles.estimating import applying, cases
from profiles.estimating.cases import Case
from profiles.kinds.simulation.spec import SimulationInput
from profiles.kinds.simulation.translation import translate

_JOB_NAME = "launch.slurm.job-name"
_RARELY = 10**6
_MADE_UP = ("lr", "eval-iters", "log-interval")  # by the import of a config.json
_OF_THE_LAUNCH = {
    "launch.backend": "add your partition and account, as launch.slurm.partition and .account",
    "launch.procs_per_node": "GPUs in a node",
}
_LIBRARIES = {"deepep": "DeepEP", "hybridep": "DeepEP's HybridEP branch"}


@dataclass(frozen=True)
class Plan:
    profile: Profile
    estimate: Estimate
    assumptions: list[Assumption]
    sources: list[data.Source]
    findings: list[Finding]
    notes: list[str]
    parameters: tuple[int, int]  # in all, and for one token
    missing_script: str | None  # Megatron's, if it is not where the job would look

    @property
    def faults(self) -> list[Finding]:
        """Tokens beyond the vocabulary get past Megatron's start, and end the job later."""
        return [f for f in self.findings if f.severity == "error" or f.rule == data.BEYOND]

    @property
    def checkpoint_bytes(self) -> int:
        return space.checkpoint_bytes(self.estimate.run)

    @property
    def disk_bytes(self) -> int:
        return self.checkpoint_bytes * budget.kept_checkpoints(self.estimate.run)

    @property
    def jobs(self) -> int:
        return self.estimate.duration.jobs if self.estimate.duration else 1

    @property
    def continuations(self) -> int:
        """Enough for the slow end of the range. One that finds the run complete ends at once."""
        if "exit-duration-in-mins" not in self.estimate.run.given:
            return 0
        limit_s = 60 * (self.estimate.run.exit_duration_in_mins or 1)
        slowest = self.estimate.step_range_s[1] / self.estimate.step_s
        return math.ceil((self.estimate.days or 0) * 86400 * slowest / limit_s) - 1

    def write(self, path: Path) -> Path:
        """Whole, so that it works for a colleague too. Never overwrites."""
        values = {key: value for key, value in self.profile.values.items() if key != EXTENDS}
        if SOURCE.key in values:
            values[SOURCE.key] = os.path.relpath(str(values[SOURCE.key]), path.absolute().parent)
        lines = [f"{each.key} = {each.value}: {each.why}" for each in self.assumptions]
        comment = "".join(
            f"# {''.join(filter(str.isprintable, line))}\n"
            for line in ["Planned by moetui, which assumed:", *lines]
        )
        return store.create(path, comment + dumps(values)).path


class Planner:
    """`kept` has the keys that the user has set for this plan, and that it leaves alone."""

    def __init__(self, case: Case, kept: Collection[str] = ()) -> None:
        self._kept, self._notes = kept, [*case.notes]
        profile = case.profile
        if isinstance(spec := profile.spec(), SimulationInput):
            profile = Profile(profile.name, translate(spec).values, {})
        if not (tokens := case.scenario.tokens):
            raise UserError("a plan needs a token budget: give --tokens, as in --tokens 2T")
        if key_of("train-samples") in kept and "train-samples" in case.launch.given:
            raise UserError("a plan counts in iterations: give --tokens, or set train-iters")
        self._tokens, self._choices = tokens, Choices(case.run, kept)
        choices = self._choices
        profile = _without_anothers(profile, choices)
        if case.published:
            for flag in _MADE_UP:
                choices.set(flag, None)
            choices.assume(key_of("seq-length"), case.run.sequence, "as is usual in pretraining")
        choices.set(
            "eval-interval", _RARELY
        )  # until it is planned, lest it swell the search's days
        if not case.spec.is_builtin:
            choices.set("mock-data", None)
            budget.for_real(choices)
            if not case.run.fp16:
                choices.fill("bf16", True, "with FP32 master weights")
            if not case.run.uses_fsdp and case.run.given.get("optimizer", ["adam"]) == ["adam"]:
                choices.fill("use-distributed-optimizer", True, "to shard the optimizer's state")
        settings = {"simulator.tokens": spell(tokens), "simulator.gpu": case.scenario.gpu.name}
        if case.calibration:
            settings["simulator.calibration"] = case.calibration
        self.case = replace(
            cases.of(applying.with_fix(profile, {**choices.fix, **settings})),
            published=case.published,
            is_as_published=case.is_as_published,
        )

    def plan(self, layout: Layout, name: str) -> Plan:
        found, start = layout.estimate, self.case
        fix = self._spared({**applying.changes(start, layout), **self._launch(found, name)})
        case = cases.of(applying.with_fix(start.profile, fix))
        choices = Choices(case.run, self._kept)
        choices.assumptions += [*self._choices.assumptions, *self._of_the_search(layout)]
        for key, why in _OF_THE_LAUNCH.items():
            if key in fix:
                choices.assume(key, fix[key], why)
        budget.schedule(choices, found, self._tokens)
        if key_of("train-iters") in self._kept:  # the days are then for those
            found = replace(found, scenario=replace(found.scenario, tokens=None))
        budget.checkpoints(choices, found, name)
        rest: Fix = {} if found.scenario.tokens else {"simulator.tokens": None}
        if applying.is_on_slurm(case) and not case.spec.is_builtin:
            given = case.profile.shown.values.get(parse_key(budget.TIME))
            given = None if given is None else as_text(given)
            rest = {**rest, budget.TIME: budget.time_limit(choices, found, given)}
        if case.vocabulary and case.vocabulary.is_assumed:
            choices.assume(key_of("vocab-size"), case.vocabulary.size, "the tokenizer is not here")
        applying.require_free(case, {**self._choices.fix, **fix, **choices.fix})
        profile = applying.with_fix(case.profile, {**choices.fix, **rest})
        return self._judged(_without_unhonoured(profile, choices.fix), choices.assumptions)

    def _spared(self, fix: Fix) -> Fix:
        return {
            k: value for k, value in fix.items() if k.startswith("megatron.") or k not in self._kept
        }

    def _launch(self, found: Estimate, name: str) -> Fix:
        case = self.case
        is_open = ("launch", "backend") not in case.profile.values and not case.profile.is_a_scripts
        if not (applying.is_on_slurm(case) or (is_open and not case.spec.is_builtin)):
            return {}
        fix = applying.on_slurm(case, applying.per_node(case, found.run.ranks))
        is_named = parse_key(_JOB_NAME) in case.profile.shown.values
        return fix if is_named else {**fix, _JOB_NAME: name}

    def _of_the_search(self, layout: Layout) -> list[Assumption]:
        run, listed = layout.estimate.run, []
        proposed = batch.global_batch(run, self._tokens, run.ranks)
        if layout.fix.get(key_of("global-batch-size")) == str(proposed):
            why = "a scaling law in the run's FLOPs, with at least two sequences a GPU"
            listed.append(Assumption(key_of("global-batch-size"), str(run.global_batch), why))
        if backend := layout.fix.get(key_of(BACKEND)):
            why = f"needs {_LIBRARIES[str(backend)]} installed; or else --pin dispatcher=alltoall"
            listed.append(Assumption(key_of(BACKEND), str(backend), why))
        if recipe := layout.fix.get(key_of("fp8-recipe")):
            listed.append(
                Assumption(key_of("fp8-recipe"), str(recipe), "FP8 is allowed, and faster")
            )
        return listed

    def _judged(self, profile: Profile, assumptions: list[Assumption]) -> Plan:
        case = cases.of(profile)
        forecast = case.forecast()
        run = forecast.estimate.run
        assumptions = [
            each for each in assumptions if each.value == "unset" or _stands(each, profile)
        ]
        if run.tokenizer_type == "NullTokenizer" and not case.spec.is_builtin:
            why = "the data is tokenised already, with this model's tokenizer"
            assumptions.append(Assumption(key_of("tokenizer-type"), "NullTokenizer", why))
        if run.megatron.is_assumed and not case.spec.is_builtin:
            why = "the newest; an older one may lack some of these flags"
            assumptions.append(Assumption("megatron_version", run.megatron.release.name, why))
        assumptions += [a for a in _of_the_scenario(forecast.estimate) if a.key not in self._kept]
        sources = data.sources(run, case.spec.path_of, forecast.estimate.token_budget)
        findings = [*checks.check(profile), *data.findings(case.launch, sources)]
        with suppress(UserError):
            findings += space.check(case.launch, case.spec.path_of(".") or Path("/"))
        notes = [*dict.fromkeys([*self._notes, *forecast.notes])]
        return Plan(
            profile,
            forecast.estimate,
            assumptions,
            sources,
            findings,
            notes,
            self.case.parameters(run),
            _missing_script(case),
        )


def _of_the_scenario(found: Estimate) -> list[Assumption]:
    scenario = found.scenario
    rate = duration.storage_gb_s(found.run, scenario)
    figures = {
        "storage_gb_s": (rate, "GB/s at which checkpoints are written"),
        "startup_s": (scenario.startup_s, "for each job; days leave out the queue and failures"),
        "reserve": (scenario.reserve, "of memory, for NCCL and the allocator"),
    }
    if found.run.ep > 1:
        figures["imbalance"] = round(found.imbalance, 2), "the busiest EP rank's load over the mean"
    return [Assumption(f"simulator.{key}", f"{n:g}", why) for key, (n, why) in figures.items()]


def _without_anothers(profile: Profile, choices: Choices) -> Profile:
    """A preset's time limit is no partition's. An earlier plan keeps its folder and its name."""
    folder = budget.folder_of(profile.name)
    for flag in ("save", "load"):
        if choices.run.given.get(flag) == [folder] and not profile.is_a_scripts:
            choices.set(flag, None)
    limit = profile.origins.get(parse_key(budget.TIME))
    removals = [budget.TIME] if limit and store.is_bundled(limit.path) else []
    if profile.values.get(name := parse_key(_JOB_NAME)) == profile.name and name in profile.origins:
        removals.append(_JOB_NAME)
    return profile.overridden([], removals)


def _missing_script(case: Case) -> str | None:
    script = case.spec.script
    if case.spec.is_builtin or case.profile.is_a_scripts or not isinstance(script, str):
        return None
    path = case.spec.path_of(script)
    return script if path and not store.exists(path) else None


def _stands(assumption: Assumption, profile: Profile) -> bool:
    return (
        assumption.key == key_of("vocab-size") or parse_key(assumption.key) in profile.shown.values
    )


def _without_unhonoured(profile: Profile, added: Fix) -> Profile:
    """The built-in trainer has only some of Megatron's flags."""
    refused = (f.keys[0] for f in checks.check(profile) if f.rule == "not-honoured")
    return profile.overridden([], [key for key in refused if key in added])
