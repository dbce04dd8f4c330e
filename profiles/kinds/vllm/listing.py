"""Between a profile's `[model]` tables and the lines of a model list."""

import itertools
from collections.abc import Iterable

from engines.errors import UserError
from engines.jobs.words import Options, Word
from engines.vllm import commands, model_list
from engines.vllm.models import Model
from profiles.core import additions
from profiles.core.profile import Profile
from profiles.document.fields import shell_words
from profiles.document.values import Key, Number, Value, Values, canonical
from profiles.importing.flags import typed
from profiles.kinds.vllm.spec import VllmSpec

HOW_TO_ADD = """\
Type or paste any number of these, one kind to a line:
  --flag value   a flag for vLLM
  NAME=value     an environment variable
  name;path;tp;batches;prompts;completions;dtype;max len;memory share"""


def values_of(models: Iterable[Model], taken: Iterable[Key] = ()) -> Values:
    """Under the first numbers that are free."""
    used = {key[1] for key in taken if key[0] == "model" and key[1:]}
    numbers = (str(number) for number in itertools.count(1) if str(number) not in used)
    return {
        ("model", number, name): _value(name, value)
        for model, number in zip(models, numbers, strict=False)
        for name, value in vars(model).items()
        if value
    }


def flag_values(options: Options) -> Values:
    def value(words: list[Value]) -> Value:
        return words if len(words) > 1 else words[0] if words else True

    return {canonical(("vllm", n)): value([*map(typed, words)]) for n, words in options.items()}


def export(profile: Profile) -> tuple[str, list[str]]:
    """The list, and what it leaves out."""
    if not isinstance(spec := profile.spec(), VllmSpec):
        raise UserError(f"{profile.name} is not a vllm profile, so it has no model list")
    models = spec.models.values()
    notes = [f"a list has no place for the flags of {m.name}" for m in models if m.flags]
    notes += ["a list does not say that lengths are paired"] * spec.is_paired
    return model_list.dumps(models), notes


def parse_additions(text: str, profile: Profile) -> Values:
    """What `additions.parse` reads, with models, and with flags that are vLLM's."""
    entries: Values = {}
    lines = text.replace("\\\n", " ").splitlines()
    are_models = [
        model_list.is_one(line) and not line.lstrip().startswith(("-", "#")) for line in lines
    ]
    if any(are_models):
        listed = "\n".join(  # a comment may be a heading
            line * (is_model or line.lstrip().startswith("#"))
            for line, is_model in zip(lines, are_models, strict=True)
        )
        entries |= values_of(model_list.parse(listed, "line").values(), profile.values)
    for line in itertools.compress(lines, (not is_model for is_model in are_models)):
        if line.lstrip().startswith("-"):
            options, others = commands.split_flags(shell_words(line))
            if others:
                raise UserError(f"{others[0]} is not a long flag: put it in extra_args")
            entries |= flag_values(options)
        elif line.strip() and not line.lstrip().startswith("#"):
            for key, value in additions.parse(line, profile.kind).items():
                if value is None:
                    raise UserError(f"{key[-1]} needs a value")
                entries[key] = value
    if not entries:
        raise UserError("expected a model, a flag, or a name and a value")
    return entries


def _value(name: str, value: object) -> Value:
    if isinstance(value, tuple):
        return [_value(name, item) for item in value]
    if isinstance(value, int) or name == "gpu_memory_utilization":
        return Number(value)
    assert isinstance(value, Word)
    return value
