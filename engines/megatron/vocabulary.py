"""The size of a launch's vocabulary, where no flag gives it: from its tokenizer, or assumed."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from engines.megatron.args import MegatronArgs
from engines.models import hub

_FLAGS = "tokenizer-model tokenizer-name-or-path vocab-file tokenizer-path hf-checkpoint".split()
_IN_A_FOLDER = ("config.json", "tokenizer.json", "vocab.json", "tokenizer.model")
# Of the tokenizers that these types were made for.
_USUAL = {"GPT2BPE": 50_257, "Bert": 30_522, "Llama2": 32_000, "SentencePiece": 32_000}
_USUAL |= {"Llama3": 128_256, "Tik": 131_072, "Qwen": 151_936, "DeepSeek": 129_280}
_OTHERWISE = 128_000
_LARGEST_FILE = 64 << 20


class Vocabulary(NamedTuple):
    size: int
    note: str
    is_assumed: bool = False


def of(args: MegatronArgs, path_of: Callable[[str], Path | None]) -> Vocabulary:
    def first(flag: str) -> str:
        word = next(iter(args.given.get(flag, [])), "")
        return word if isinstance(word, str) else ""

    extra = first("extra-vocab-size") or first("vocab-extra-ids")
    for path in (path for flag in _FLAGS if first(flag) for path in _files(first(flag), path_of)):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            status = path.stat()
            if path.is_file() and status.st_size < _LARGEST_FILE:
                size = _size_in(path, status.st_mtime_ns) + (int(extra) if extra.isdecimal() else 0)
                return Vocabulary(size, f"the vocabulary of {size:,} is read from {path}")
    kind = first("tokenizer-type")
    size = next((size for name, size in _USUAL.items() if name in kind), _OTHERWISE)
    advice = "set megatron.vocab-size to the tokenizer's"
    return Vocabulary(size, f"a vocabulary of {size:,} is assumed; {advice}", True)


def _files(name: str, path_of: Callable[[str], Path | None]) -> Iterator[Path]:
    if path := path_of(name):
        yield from (path, *(path / each for each in _IN_A_FOLDER))
    if folder := hub.cached(name, os.environ):
        yield from (folder / each for each in _IN_A_FOLDER)


@lru_cache(maxsize=16)
def _size_in(path: Path, _written: int) -> int:
    content = path.read_bytes()
    if path.suffix != ".json":
        size = _pieces(content) if content[:1] == b"\n" else len(content.split(b"\n")) - 1
    elif isinstance(found := json.loads(content), list):
        size = len(found)
    elif path.name == "config.json":
        size = int(found.get("text_config", found)["vocab_size"])
    elif isinstance(found.get("model"), dict):
        added = (token["id"] + 1 for token in found.get("added_tokens", []))
        size = max([len(found["model"]["vocab"]), *added])
    else:
        size = len(found.get("vocab") if isinstance(found.get("vocab"), list) else found)
    if size < 2:
        raise ValueError(path)
    return size


def _pieces(model: bytes) -> int:
    """A SentencePiece model is a protocol buffer that starts with a field 1 for each piece."""
    at = count = 0
    while model[at : at + 1] == b"\n":
        length = shift = 0
        while True:
            at += 1
            length, shift = length | (model[at] & 0x7F) << shift, shift + 7
            if model[at] < 0x80:
                break
        at, count = at + 1 + length, count + 1
    return count
