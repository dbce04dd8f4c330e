"""A script's own values with its profile's edits over them, and the line that sets each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from engines.jobs.words import Word
from engines.shell import arguments, slurm
from engines.shell.editing import origins
from engines.shell.launches import Launch
from engines.shell.script import Script
from engines.shell.shell import Shell
from profiles.core.profile import Profile
from profiles.document.values import Key, Number, Value, Values, canonical
from profiles.importing import flags
from profiles.kinds.script import edits, launches
from profiles.kinds.script.launches import ScriptTrainSpec
from profiles.kinds.script.spec import ScriptSpec

_PLACES: WeakKeyDictionary[Shell, dict[Key, str]] = WeakKeyDictionary()


def shown(profile: Profile) -> Profile:
    spec = profile.spec()
    assert isinstance(spec, ScriptSpec)
    script = edits.restructured(spec)
    own: Values = {("launch", "backend"): "slurm" if edits.is_batch(spec) else "local"}
    own["launch", "cwd"] = script.assumptions.cwd
    places: dict[Key, str] = {("launch", "cwd"): ""}
    for name, text in slurm.header(script.text).items():
        own["launch", "slurm", name] = True if text is None else flags.typed(text)
        places["launch", "slurm", name] = origins.of_directive(script, name) or ""
    for training in launches.of(spec)[:1]:
        values = _of_the_launch(training)
        own, places = values | own, _places(training, values) | places
        for each in training.found.unresolved:
            own["vars", each.name], places["vars", each.name] = "", f"needed: {each.source}"
    return replace(profile, values=own | profile.values, places=places)


def _of_the_launch(training: ScriptTrainSpec) -> Values:
    values: Values = {}
    if training.world_size:
        values["launch", "nodes"] = Number(training.launch.nodes)
        values["launch", "procs_per_node"] = Number(training.launch.procs_per_node)
    for table in ("slurm", "srun", "torchrun"):
        for name, words in getattr(training.launch, table).items():
            values["launch", table, name] = flags.typed(words[0]) if words else True
    values |= {("env", name): word for name, word in training.env.items()}
    for name, words in training.megatron.items():
        if canonical(("megatron", name)) == ("megatron", name):
            values["megatron", name] = _value(name, words)
    return values


def _value(name: str, words: tuple[Word, ...] | None) -> Value:
    return False if words is None else flags.value_of(arguments.declared(name), [*words])


def _places(training: ScriptTrainSpec, values: Values) -> dict[Key, str]:
    script, launch = training.found.script, training.found.launch
    known = _PLACES.setdefault(script.read(), {})
    finders: dict[Key, Callable[[Script, Launch, str], str]] = {
        ("megatron",): origins.of_flag,
        ("env",): origins.of_variable,
        ("launch", "slurm"): partial(origins.of_option, "sbatch"),
        ("launch", "srun"): partial(origins.of_option, "srun"),
        ("launch", "torchrun"): partial(origins.of_option, "torchrun"),
    }
    for key in values.keys() - known.keys():
        known[key] = finders[key[:-1]](script, launch, key[-1]) if key[:-1] in finders else ""
    return known
