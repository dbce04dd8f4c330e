"""What a launch's preprocessed data holds, from its `.idx` files and a sample of its tokens."""

import json
import math
import os
import re
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from engines.files import why_missing
from engines.findings import Finding
from engines.megatron import parameters
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided

BEYOND = "token-beyond-vocabulary"
MAX_SOURCES = 2000  # that are read; each is a few trips to the file server
MANY_EPOCHS = 4  # beyond these, repeated data adds little (arXiv 2305.16264)
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type of a token, sequences, documents
_TYPES = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 8: "H"}
_SAMPLED_BLOCKS, _BLOCK_TOKENS = 128, 2048  # of all the sources together
_LARGEST_LIST = 16 << 20
_FLAGS = ("data-path", "train-data-path", "data-args-path", "per-split-data-args-path")

PathOf = Callable[[str], Path | None]


class Source(NamedTuple):
    prefix: str
    tokens: int | None = None  # None if it cannot be read
    largest_id: int | None = None  # in the sample
    problem: str | None = None
    share: float | None = None  # of the training tokens
    epochs: float | None = None


def flag_of(run: MegatronConfig) -> str | None:
    """The one that names the training data."""
    return next((flag for flag in _FLAGS if run.given.get(flag)), None)


def sources(
    run: MegatronConfig, path_of: PathOf, budget: float | None, most: int = MAX_SOURCES
) -> list[Source]:
    """In the order of the blend. None, if its words are known only when the job runs."""
    weights, prefixes = _blend(_words(run, path_of))
    blocks = max(_SAMPLED_BLOCKS // max(len(prefixes), 1), 2)
    found = [_read(prefix, path_of(prefix), blocks) for prefix in prefixes[:most]]
    found += [
        Source(prefix, problem=f"only {most:,} sources are read") for prefix in prefixes[most:]
    ]
    if not weights and all(each.tokens for each in found):
        weights = [each.tokens or 0 for each in found]  # Megatron then draws by size
    if not (whole := sum(weights)):
        return found
    trained = _training_share(run)

    def drawn(source: Source, share: float) -> Source:
        available = (source.tokens or 0) * trained
        return source._replace(
            share=share, epochs=share * budget / available if budget and available else None
        )

    return [drawn(source, weight / whole) for source, weight in zip(found, weights, strict=True)]


def findings(run: MegatronConfig, found: list[Source]) -> list[Finding]:
    """Warnings, since Megatron starts in spite of them."""
    return [
        Finding("warning", rule, f"--{flag_of(run)}: {text}", (key_of(flag_of(run) or ""),))
        for rule, text in _problems(run, found)
    ]


def _problems(run: MegatronConfig, found: list[Source]) -> Iterator[tuple[str, str]]:
    with suppress(Undecided):  # as if no flag gives the vocabulary
        size = run.vocab_size or parameters.vocabulary(run)
        # A tokenizer that is named may have more tokens than the flag says, and NullTokenizer one.
        is_sure = run.tokenizer_type in (None, "NullTokenizer") or run.padded_vocab_size
        size = size + 1 if run.tokenizer_type == "NullTokenizer" and run.version < (0, 17) else size
        worst = max(found, key=lambda each: each.largest_id or 0, default=None)
        if worst and (worst.largest_id or 0) >= (size if is_sure else run.padded_vocab(size)):
            yield (
                BEYOND,
                (
                    f"{worst.prefix} holds the token id {worst.largest_id:,}, but the vocabulary "
                    f"has {size:,}: it was made with another tokenizer"
                ),
            )
    if repeated := [each for each in found if (each.epochs or 0) > MANY_EPOCHS]:
        worst = max(repeated, key=lambda each: each.epochs or 0)
        others = f", and {len(repeated) - 1} more over {MANY_EPOCHS} times" * (len(repeated) > 1)
        yield (
            "many-epochs",
            (
                f"the run reads the {worst.tokens:,} tokens of {worst.prefix} "
                f"{worst.epochs:,.1f} times{others}"
            ),
        )


def _words(run: MegatronConfig, path_of: PathOf) -> list[str]:
    flag = flag_of(run) or ""
    words = [word for word in run.given.get(flag, []) if isinstance(word, str)]
    if flag in run.undecided or "sft" in run.given or not words:
        return []
    if not flag.endswith("args-path"):
        return words
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if (path := path_of(words[0])) and path.is_file() and path.stat().st_size < _LARGEST_LIST:
            text = path.read_text("utf-8-sig")
            listed = json.loads(text)["train"] if flag.startswith("per-split") else text
            return listed.split() if isinstance(listed, str) else [*map(str, listed)]
    return []


def _blend(words: list[str]) -> tuple[list[float], list[str]]:
    """Megatron reads pairs of a weight and a prefix only if there is an even number of words."""
    with suppress(ValueError):
        weights = [*map(float, words[::2])]
        if len(words) % 2 == 0 and all(0 <= weight < math.inf for weight in weights):
            return weights, [word.strip() for word in words[1::2]]
    return [], [word.strip() for word in words]


def _training_share(run: MegatronConfig) -> float:
    with suppress(Undecided, ValueError, ZeroDivisionError, IndexError):
        shares = [*map(float, re.findall(r"[.0-9]+", run.split or "1"))]
        return shares[0] / sum(shares)
    return 1


def _read(prefix: str, path: Path | None, blocks: int) -> Source:
    if path is None or "://" in prefix:
        return Source(prefix, problem="it is not on this machine")
    index, content = Path(f"{path}.idx"), Path(f"{path}.bin")
    try:
        if not index.is_file():
            return Source(prefix, problem=f"{index} {why_missing(index) or 'is no file'}")
        tokens, code = _indexed(index)
        if not content.is_file():
            return Source(
                prefix, tokens, problem=f"{content} {why_missing(content) or 'is no file'}"
            )
        if content.stat().st_size < tokens * struct.calcsize(code):
            return Source(prefix, tokens, problem=f"{content} is shorter than its index says")
        return Source(prefix, tokens, _largest_id(content, tokens, code, blocks))
    except (struct.error, KeyError, ValueError, OverflowError):
        return Source(prefix, problem=f"{index} is not a whole index of Megatron's")
    except OSError as error:
        return Source(prefix, problem=f"{error.filename or index}: {error.strerror}")


def _indexed(index: Path) -> tuple[int, str]:
    """The tokens, from the last sequence's place and length alone, and their type."""
    with index.open("rb") as file:
        magic, version, kind, count, _ = _HEADER.unpack(file.read(_HEADER.size))
        if (magic, version) != (b"MMIDIDX\0\0", 1):
            raise ValueError(index)
        code = _TYPES[kind]
        if not count:
            return 0, code
        (length,) = struct.unpack("<i", os.pread(file.fileno(), 4, _HEADER.size + 4 * count - 4))
        (place,) = struct.unpack("<q", os.pread(file.fileno(), 8, _HEADER.size + 12 * count - 8))
    if min(place, length) < 0:
        raise ValueError(index)
    return place // struct.calcsize(code) + length, code


def _largest_id(content: Path, tokens: int, code: str, blocks: int) -> int | None:
    """In blocks that are spread evenly from the first token to the last."""
    size, length = struct.calcsize(code), min(_BLOCK_TOKENS, tokens)
    starts = {(tokens - length) * block // (blocks - 1) for block in range(blocks)}
    with content.open("rb") as file:
        read = (
            array(code, os.pread(file.fileno(), length * size, at * size)) for at in sorted(starts)
        )
        return max((max(block) for block in read if block), default=None)
