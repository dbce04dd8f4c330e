"""Calibrations, stored by name: one JSON file each."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from engines import home
from engines.errors import UserError, explained
from engines.files import create_file, make_private_folder, replace_file
from engines.shell.files import read_text
from engines.simulator.calibration import Calibration, Signature
from engines.simulator.scenario import Scales
from engines.validation import first_fault
from profiles.document import store

_NAME = re.compile(r"\w[\w .+-]{0,99}")
_Scale = Annotated[float, Field(ge=1e-9, le=1e9)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Sample(_Record):
    name: str
    measured_s: float
    before_s: float
    after_s: float


class Stored(_Record):
    format: Literal[1] = 1
    gpu: str
    kernels: _Scale
    network: _Scale
    host: _Scale
    models: list[Signature]
    runs: list[Sample]

    @property
    def calibration(self) -> Calibration:
        scales = Scales(self.kernels, self.network, self.host)
        return Calibration(scales, frozenset(self.models))


def folder() -> Path:
    return home.profiles_folder().with_name("calibrations")


def names() -> list[str]:
    with explained(f"list {folder()}"):
        return sorted(path.stem for path in folder().glob("[!.]*.json"))


def path_of(name: str) -> Path:
    if not _NAME.fullmatch(name.strip()):
        raise UserError("a calibration's name has up to 100 letters, digits, spaces and . + - _")
    return folder() / f"{name.strip()}.json"


def require_free(name: str) -> None:
    if store.exists(path_of(name)):
        raise UserError(
            f"there is a calibration named {name.strip()!r} already: choose another name, "
            "or use `moetui calibrate --replace`"
        )


def free_name(stem: str) -> str:
    taken = names()
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def save(name: str, stored: Stored, *, may_replace: bool = False) -> Path:
    path, write = path_of(name), replace_file if may_replace else create_file
    with explained(f"save {path}"):
        make_private_folder(path.parent)
        write(path, f"{stored.model_dump_json(indent=2)}\n".encode())
    return path


def load(name: str) -> Stored:
    path = path_of(name)
    if not store.exists(path):
        known = f"there are {', '.join(names())}" if names() else "`moetui calibrate` makes one"
        raise UserError(f"there is no calibration named {name!r}; {known}")
    try:
        return Stored.model_validate_json(read_text(path))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("format",):
            raise UserError(f"{path} is from a newer moetui: upgrade to use it") from None
        raise UserError(f"{path} is not a calibration: {first_fault(error)}") from None
