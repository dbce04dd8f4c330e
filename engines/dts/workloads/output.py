"""Writes a quantised model. An earlier result stays as it is until the new one is whole."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file

from engines.dts import checkpoints
from engines.errors import UserError, explained


class Writer:
    def __init__(self, output: Path, candidates: int) -> None:
        self._output, self._candidates, self._digest = output, candidates, hashlib.sha256()
        # Inside it, since the folder may be a mount, or the only one that can be written.
        self._staging = output / f"{checkpoints.STAGING}{secrets.token_hex(4)}"
        self._weight_map: dict[str, str] = {}
        self._names: list[str] = []

    @contextmanager
    def staging(self) -> Iterator[None]:
        with explained(f"write to {self._output}"):
            for abandoned in self._output.glob(f"{checkpoints.STAGING}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            self._staging.mkdir(parents=True)
        try:
            yield
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def write(self, name: str, tensors: dict[str, Any]) -> None:
        path = self._staging / name
        with explained(f"write to {self._output}"):
            # safetensors renames a private file into place, so note what mode a new one gets.
            path.touch()
            mode = path.stat().st_mode
            try:
                save_file(tensors, path, {"format": "pt"})  # more keys would come in any order
            except SafetensorError as error:
                raise UserError(f"cannot write {self._output / name}: {error}") from None
            path.chmod(mode)
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    self._digest.update(block)
        self._names.append(name)
        self._weight_map |= dict.fromkeys(sorted(tensors), name)

    def finish(self) -> str:
        """Returns the checksum, which marks the result as complete."""
        names, digest = [*self._names, checkpoints.INDEX], self._digest.hexdigest()
        manifest = {
            "format": checkpoints.FORMAT,
            "files": names,
            "clip_candidates": self._candidates,
        }
        with explained(f"write to {self._output}"):
            stale = {path.name for path in checkpoints.files_of_result(self._output)} - {*names}
            # All is written first, so that a full disk cannot stop the renames half-way.
            self._stage(checkpoints.INDEX, {"metadata": {}, "weight_map": self._weight_map})
            interim = self._stage(".interim", manifest | {"files": [*names, *sorted(stale)]})
            final = self._stage(".final", manifest | {"sha256": digest})
            interim.replace(self._output / checkpoints.MANIFEST)
            for name in names:
                (self._staging / name).replace(self._output / name)
            for name in stale:
                (self._output / name).unlink()
            final.replace(self._output / checkpoints.MANIFEST)
        return digest

    def _stage(self, name: str, content: object) -> Path:
        (path := self._staging / name).write_text(json.dumps(content, indent=1))
        return path
