"""The folder of the result. Work gathers in a hidden folder there, which outlasts a stop."""

import hashlib
import json
import secrets
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from engines import weights
from engines.dts.quantizing.plan import Plan
from engines.errors import UserError, explained

MANIFEST = "quantization.json"
STAGING = ".quantizing-"
IN_THE_JOB = "quantized"  # the output, unless one is given
FORMAT = 2


@dataclass(frozen=True)
class Written:
    """One finished file."""

    sha256: str
    tensors: dict[str, int]  # bytes, by name
    errors: list[tuple[int, float, float]]  # a layer, and the squares of its error and weights


def check(output: Path) -> None:
    """Raises UserError unless it is new, empty, or holds only what a stopped run left."""
    with explained(f"write to {output}"):
        held = {path.name for path in output.iterdir()} if output.exists() else set()
        if manifest(output):
            raise UserError(f"the output folder {output} holds an earlier result: choose another")
        held -= {name for staging in output.glob(f"{STAGING}*") for name in _moving(staging)}
        if others := [name for name in held if not name.startswith((STAGING, "lost+found"))]:
            raise UserError(
                f"the output folder {output} holds other files, such as {min(others)}:"
                " choose an empty one"
            )


def manifest(folder: Path) -> dict[str, Any]:
    """Empty unless it holds a result. Other tools have a file of the same name."""
    with suppress(UserError):
        if {"format", "files"} <= (found := weights.read_object(folder / MANIFEST)).keys():
            return found
    return {}


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Output:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self._plan = folder, plan
        # Inside it, since the folder may be a mount, or the only one that can be written.
        self.staging = folder / f"{STAGING}{plan.identity}"

    @property
    def is_whole(self) -> bool:
        return manifest(self.folder).get("identity") == self._plan.identity

    def prepare(self, *, afresh: bool) -> None:
        with explained(f"write to {self.folder}"):
            if not self.is_whole:
                check(self.folder)
                for staging in self.folder.glob(f"{STAGING}*"):  # stopped while it moved its files
                    for name in _moving(staging):
                        with suppress(FileNotFoundError):
                            (self.folder / name).rename(staging / name)
            if afresh:
                shutil.rmtree(self.staging, ignore_errors=True)
            self.staging.mkdir(parents=True, exist_ok=True)

    def scratch(self) -> Path:
        return self.staging / f"unfinished-{secrets.token_hex(4)}"

    def keep(self, scratch: Path, name: str, written: Written) -> None:
        scratch.replace(self.staging / name)
        (self.staging / f"{name}.done").write_text(json.dumps(asdict(written)))

    def kept(self, name: str) -> Written | None:
        """Its bytes are checked, since a node that went down may not have written them all."""
        with suppress(UserError, OSError, TypeError):
            written = Written(**weights.read_object(self.staging / f"{name}.done"))
            return written if digest(self.staging / name) == written.sha256 else None
        return None

    def finish(self, files: dict[str, Written], report: dict[str, Any]) -> None:
        """config.json is moved last but for the manifest, so that no tool loads half a model."""
        with explained(f"write to {self.folder}"):
            if not self.is_whole:
                check(self.folder)
                for name in self._complete(files, report):
                    (self.staging / name).rename(self.folder / name)
            for staging in self.folder.glob(f"{STAGING}*"):
                shutil.rmtree(staging, ignore_errors=True)

    def _complete(self, files: dict[str, Written], report: dict[str, Any]) -> list[str]:
        plan, there = self._plan, {path.name for path in self.staging.iterdir()}
        if lost := [name for name in files if name not in there]:
            raise UserError(f"rank 0 does not see {lost[0]}: all nodes must share {self.folder}")
        for path in plan.source.companions:
            shutil.copyfile(path, self.staging / path.name)
        index = {
            "metadata": {"total_size": sum(sum(f.tensors.values()) for f in files.values())},
            "weight_map": {key: name for name, file in files.items() for key in file.tensors},
        }
        names = [*files, *(path.name for path in plan.source.companions)]
        names += [weights.INDEX, weights.CONFIG]
        own = {"format": FORMAT, "files": names, "identity": plan.identity, **report}
        for name, content in {
            weights.INDEX: index,
            weights.CONFIG: plan.config,
            MANIFEST: own,
        }.items():
            (self.staging / name).write_text(json.dumps(content, indent=2) + "\n")
        return [*names, MANIFEST]


def _moving(staging: Path) -> list[str]:
    """The files that it has moved out already."""
    names = [Path(str(name)).name for name in manifest(staging).get("files", ())]
    return [name for name in names if not (staging / name).exists()]
