"""Fits to load tests, stored by name beside those of training."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engines.errors import UserError, explained
from engines.files import create_file, make_private_folder, replace_file
from engines.serving.tuning import Scales
from engines.shell.files import read_text
from engines.validation import first_fault
from profiles.document import store
from profiles.estimating import calibrations as of_training

_Scale = Annotated[float, Field(ge=1e-9, le=1e9)]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal[1] = 1
    gpu: str
    fixed: _Scale
    memory: _Scale
    compute: _Scale
    families: list[str]
    points: int
    error_before: float  # the median, over both latencies of each point
    error_after: float

    @property
    def scales(self) -> Scales:
        return Scales(self.fixed, self.memory, self.compute)


def folder() -> Path:
    return of_training.folder() / "serving"


def names() -> list[str]:
    with explained(f"list {folder()}"):
        return sorted(path.stem for path in folder().glob("[!.]*.json"))


def save(name: str, stored: Stored, *, may_replace: bool = False) -> Path:
    path = folder() / of_training.path_of(name).name
    if store.exists(path) and not may_replace:
        raise UserError(
            f"there is a calibration named {path.stem!r} already; --replace replaces it"
        )
    with explained(f"save {path}"):
        make_private_folder(path.parent.parent)
        make_private_folder(path.parent)
        write = replace_file if may_replace else create_file
        write(path, f"{stored.model_dump_json(indent=2)}\n".encode())
    return path


def load(name: str) -> Stored:
    path = folder() / of_training.path_of(name).name
    if not store.exists(path):
        known = f"there are {', '.join(names())}" if names() else "`moetui calibrate` makes one"
        raise UserError(f"no load test has been stored as {name!r}; {known}")
    try:
        return Stored.model_validate_json(read_text(path))
    except ValidationError as error:
        raise UserError(f"{path} is not a calibration: {first_fault(error)}") from None
