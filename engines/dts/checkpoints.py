"""The files that quantising reads and writes. The checks here need no torch."""

import json
import os
from pathlib import Path

from engines.errors import UserError, explained
from engines.files import why_missing

MANIFEST = "quantization.json"
INDEX = "model.safetensors.index.json"
STAGING = ".quantizing-"  # starts the name of a folder in the output, while a result is written
FORMAT = 1


def shards(checkpoint: Path) -> list[Path]:
    """Of a file, or of a folder. An index decides, since some folders hold a model twice."""
    if cause := why_missing(checkpoint):
        raise UserError(f"the checkpoint {checkpoint} {cause}")
    if not checkpoint.is_dir() and checkpoint.suffix.lower() != ".json":
        return [checkpoint]
    index = checkpoint / INDEX if checkpoint.is_dir() else checkpoint
    with explained(f"read {checkpoint}"):
        if index.exists():
            found = [index.parent / name for name in _indexed(index)]
        else:
            found = sorted(p for p in checkpoint.iterdir() if p.suffix.lower() == ".safetensors")
    if not found:
        raise UserError(f"{checkpoint} has no .safetensors file")
    for shard in found:
        if cause := why_missing(shard):
            raise UserError(f"{index} names {shard.name}, which {cause}")
    return found


def check_output(output: Path, sources: list[Path]) -> None:
    """Only an earlier result may be replaced."""
    with explained(f"write to {output}"):
        if any(source.parent.resolve() == output.resolve() for source in sources):
            raise UserError(f"the output folder {output} holds the checkpoint: choose another")
        held = {path.name for path in output.iterdir()} if output.exists() else set()
        earlier = {path.name for path in files_of_result(output)}
        others = {name for name in held - earlier if not name.startswith(STAGING)}
        # Beside a result, such as a config.json, they stay unless one is in the way.
        in_the_way = others & {INDEX, *(source.name for source in sources)}
        if in_the_way or (others and not _is_a_result(output)):
            raise UserError(f"the output folder {output} holds other files: choose an empty one")


def files_of_result(output: Path) -> list[Path]:
    """Those that an earlier run wrote."""
    try:
        names = json.loads((output / MANIFEST).read_bytes())["files"]
        return [output / name for name in os.listdir(output) if name in names]  # noqa: PTH208
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _is_a_result(output: Path) -> bool:
    """Other tools have a file of the same name."""
    try:
        return {"format", "files"} <= set(json.loads((output / MANIFEST).read_bytes()).keys())
    except (OSError, ValueError, AttributeError):
        return False


def _indexed(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if all(Path(name).name == name for name in names):
            return names
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise UserError(f"{index} is not an index: it needs a weight_map of files in its own folder")
