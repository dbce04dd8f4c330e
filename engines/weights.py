"""A published model's files: where they are, and where each tensor lies in them."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError, explained
from engines.files import why_missing
from engines.models import hub

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
_PART = re.compile(r"-\d+-of-(\d{1,9})\.")
_LARGEST_JSON = 100 << 20  # safetensors' own limit on a header
# What a model needs beside its weights: settings, tokenizer, chat template, code and licence.
_COMPANIONS = "*.json *.txt *.model* *.tiktoken *.jinja *.py LICENSE* NOTICE*".split()
# Beside other weights they would mislead.
_OF_THE_WEIGHTS = ("*.safetensors", "*.index.json", CONFIG, "params.json", "quantization.json")


@dataclass(frozen=True)
class Stored:
    name: str
    path: Path
    dtype: str  # as safetensors names it, such as BF16
    shape: tuple[int, ...]
    offset: int  # in the file
    nbytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def is_a_name(word: str, cwd: Path) -> bool:
    """`models/mine` is a path wherever there is a folder `models`, even if it is mistyped."""
    owner, _, model = word.partition("/")
    return bool(model) and hub.is_a_name(word) and not os.path.lexists(cwd / owner)


def at_hand(word: str, cwd: Path, env: Mapping[str, str]) -> Path | None:
    """None for a name whose weights have yet to be downloaded."""
    if not is_a_name(word, cwd):
        return cwd / word
    folder = hub.cached(word, env)
    try:
        return folder if folder and shards(folder) else None
    except UserError:
        return None


def obtain(word: str, judge: Callable[[dict[str, Any]], object] = lambda _: None) -> Path:
    """A path as it is, or the folder of a model from Hugging Face.

    `judge` gets the config of a model that has yet to be downloaded, so that it can refuse early.
    """
    if not is_a_name(word, Path()):
        return Path(word)
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise UserError(f"{word} is no path, and huggingface_hub is not installed") from None
    if not (cached := at_hand(word, Path(), os.environ)):
        judge(read_object(hub.config_of(word)))
        print(f"Downloading {word}", flush=True)
    wanted, twice = ["*.safetensors", *_COMPANIONS], ["*/*", "consolidated*"]
    try:
        return Path(snapshot_download(word, allow_patterns=wanted, ignore_patterns=twice))
    except (OSError, ValueError) as error:
        if cached:  # compute nodes often cannot reach the hub
            return cached
        why = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot download {word} from Hugging Face: {why}") from None


def companions(folder: Path) -> list[Path]:
    """The files that a rewritten model keeps as they are."""
    found = {file for pattern in _COMPANIONS for file in folder.glob(pattern)}
    return [
        file
        for file in sorted(found)
        if file.is_file() and file.name[0] != "." and not any(map(file.match, _OF_THE_WEIGHTS))
    ]


def folder_of(checkpoint: Path) -> Path:
    return checkpoint if checkpoint.is_dir() else checkpoint.parent


def read_object(path: Path) -> dict[str, Any]:
    with explained(f"read {path}"):
        if path.stat().st_size > _LARGEST_JSON or not path.is_file():
            raise UserError(f"{path} is not a file of at most {_LARGEST_JSON >> 20} MiB")
        content = path.read_bytes()
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object")
    return value


def shards(checkpoint: Path) -> list[Path]:
    """Of a folder, an index or one file. An index decides, as some folders hold a model twice."""
    if cause := why_missing(checkpoint):
        raise UserError(f"the checkpoint {checkpoint} {cause}")
    is_an_index = checkpoint.name.lower().endswith(".index.json")
    index = checkpoint if is_an_index else folder_of(checkpoint) / INDEX
    with explained(f"read {checkpoint}"):
        if index.exists():
            found = [index.parent / name for name in _indexed(index)]
        elif checkpoint.is_dir() or checkpoint.name == CONFIG:
            files = sorted(p for p in index.parent.iterdir() if not p.name.startswith("."))
            files = [path for path in files if path.suffix.lower() == ".safetensors"]
            found = [path for path in files if path.name.startswith("model")] or files
        else:
            found = [checkpoint]
    if not found:
        raise UserError(f"{checkpoint} has no .safetensors file")
    for shard in found:
        if cause := why_missing(shard):
            raise UserError(f"{index} names {shard.name}, which {cause}")
    if (part := _PART.search(found[0].name)) and len(found) < int(part[1]) and not index.exists():
        raise UserError(f"{checkpoint} has only {len(found)} of the model's {int(part[1])} files")
    return found


def tensors(files: list[Path]) -> dict[str, Stored]:
    return {tensor.name: tensor for path in files for tensor in _header(path)}


def _header(path: Path) -> list[Stored]:
    with explained(f"read {path}"), path.open("rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        header = file.read(length) if length <= min(size, _LARGEST_JSON) else b""
    found = []
    try:
        for name, entry in json.loads(header).items():
            if name != "__metadata__":
                start, end = (8 + length + int(offset) for offset in entry["data_offsets"])
                shape = tuple(map(int, entry["shape"]))
                found.append(Stored(name, path, str(entry["dtype"]), shape, start, end - start))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is not a safetensors file: was it downloaded whole?") from None
    if (needed := max((each.offset + each.nbytes for each in found), default=0)) > size:
        raise UserError(f"{path} is cut short: it has {size:,} of {needed:,} bytes")
    return found


def _indexed(index: Path) -> list[str]:
    try:
        names = sorted(set(read_object(index)["weight_map"].values()))
        if all(Path(name).name == name for name in names):
            return names
    except (LookupError, TypeError, AttributeError):
        pass
    raise UserError(f"{index} is not an index: it needs a weight_map of files in its own folder")
