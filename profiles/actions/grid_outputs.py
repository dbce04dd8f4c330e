"""Gives each point of a grid its own folders and files, where they would have the same."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from engines.errors import UserError
from engines.jobs.words import Expand, Word
from engines.megatron.args import MegatronArgs
from profiles.actions import checks, save_conflicts
from profiles.core.profile import Profile
from profiles.document.values import Key, as_text, dotted
from profiles.kinds.script import edits, own_logs
from profiles.kinds.script.spec import ScriptSpec

_FLAGS = (
    *("save", "tensorboard-dir", "wandb-save-dir", "wandb-exp-name", "moe-routing-trace-path"),
    *("non-persistent-global-ckpt-dir", "non-persistent-local-ckpt-dir", "config-logger-dir"),
    "memory-snapshot-path",
)
_KEYS = (("quantize", "output"),)
_SAVE, _LOAD, _LOGS = ("megatron", "save"), ("megatron", "load"), ("log_suffix",)
_NAMES: dict[Key, str] = {
    ("megatron", "wandb-exp-name"): "-",
    ("megatron", "memory-snapshot-path"): ".",
}


def apart(points: Mapping[str, Profile], group: str) -> tuple[dict[str, Profile], list[str]]:
    """Each folder becomes FOLDER/GROUP/POINT, so the points' names must be fit for a path.

    The sentences say what has changed.
    """
    outputs = {name: [*_outputs(profile)] for name, profile in points.items()}
    uses = Counter(output for own in outputs.values() for output in own)
    shared = {key for (key, _), count in uses.items() if count > 1 or len(points) == 1}
    made, changes = {}, []
    for name, profile in points.items():
        continues = _continues_by_itself(profile)
        for key, word in (output for output in outputs[name] if output[0] in shared):
            between = _NAMES.get(key, "/")
            stem = f"{as_text(word).rstrip('/')}{between}{group}{between}"
            value = Expand(stem + name) if isinstance(word, Expand) else stem + name
            profile = profile.with_value(key, f".{group}.{name}" if key == _LOGS else value)
            if key == _LOGS:
                changes.append(f"the names of the script's own logs gain .{group}.POINT")
            else:
                changes.append(f"{dotted(key)} becomes {stem}POINT")
            if key == _SAVE and continues:
                profile = profile.with_value(_LOAD, value)
                changes.append("so does megatron.load, so each point starts from scratch")
        made[name] = profile
    return made, [*dict.fromkeys(changes)]


def _outputs(profile: Profile) -> Iterator[tuple[Key, Word]]:
    """None for a profile that is invalid, which the launch gate says more of."""
    with suppress(UserError):
        if training := checks.training_of(profile):
            given = MegatronArgs(training.words).given
            yield from ((("megatron", flag), given[flag][0]) for flag in _FLAGS if given.get(flag))
        for key in _KEYS:
            if isinstance(word := profile.values.get(key), str | Expand) and word:
                yield key, word
        if isinstance(spec := profile.spec(), ScriptSpec):
            logs = own_logs.shared(edits.edited(spec), not spec.opened.problem)
            yield from ((_LOGS, path) for path in logs)


def _continues_by_itself(profile: Profile) -> bool:
    with suppress(UserError):
        training = checks.training_of(profile)
        return training is not None and save_conflicts.continues_by_itself(training)
    return False
