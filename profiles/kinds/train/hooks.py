"""What the front ends call for this kind."""

from collections.abc import Mapping
from pathlib import Path

from profiles.core.hooks import KindHooks
from profiles.importing.results import Import
from profiles.kinds.train import checking, planning, preflight
from profiles.kinds.train.spec import TrainSpec


def _import(path: Path, _variables: Mapping[str, str]) -> Import | None:
    from profiles.kinds.train import log_dump, model_config  # which a check does without

    if path.suffix.lower() == ".json":
        return model_config.read(path)
    return log_dump.read(path) if log_dump.is_log(path) else None


HOOKS = KindHooks(
    TrainSpec,
    planning.plan,
    checking.check,
    preflight.preflight,
    "megatron",
    training=lambda spec: spec,
    importer=_import,
)
