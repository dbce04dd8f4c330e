"""A vLLM model list as one profile."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.shell import files
from engines.vllm import model_list
from engines.vllm.models import Model
from profiles.document.document import FORMAT
from profiles.document.values import Number, Values
from profiles.importing.results import Import, Imported
from profiles.importing.writing import names_for
from profiles.kinds.vllm import listing

HEAD: Values = {("format",): Number(FORMAT), ("kind",): "vllm"}


def models_of(path: Path) -> dict[str, Model]:
    """By `file:line`."""
    found = model_list.parse(files.read_text(path), str(path))
    return {f"{path}:{line}": model for line, model in found.items()}


def lines_of(models: dict[str, Model]) -> dict[str, str]:
    return {f"model.{number}": where for number, where in enumerate(models, 1)}


def is_one(path: Path) -> bool:
    with suppress(UserError):  # whoever reads it says why it cannot be read
        return model_list.is_one(files.read_text(path), path.suffix)
    return False


def read(path: Path, _variables: Mapping[str, str]) -> Import | None:
    if not is_one(path):
        return None
    models, (name,) = models_of(path), names_for(path, 1)
    values = HEAD | listing.values_of(models.values())
    return Import([Imported(name, str(path), values, "", (), {}, None, [], lines_of(models))], [])
