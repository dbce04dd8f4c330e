"""A model to benchmark or serve, its points, and how each of its fields is read from text."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from engines.jobs.words import Word

MAX_MODELS = 200
DTYPES = ("auto", "bfloat16", "float16", "float32", "half", "float")
FLAG_OF = {
    "path": "model",
    "tp": "tensor-parallel-size",
    "batches": "num-prompts",
    "prompts": "input-len",
    "completions": "output-len",
    "dtype": "dtype",
    "max_model_len": "max-model-len",
    "gpu_memory_utilization": "gpu-memory-utilization",
}
_SHORT_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_SUFFIXES = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}  # as vLLM reads them
_LONGEST_NAME = 200  # bytes, which leaves room in a file's name for what is added
_LONGEST_LIST = 100
_LARGEST = 10**8


class Point(NamedTuple):
    batch: int
    prompt: int
    completion: int


@dataclass(frozen=True)
class Model:
    name: str
    path: Word
    tp: int = 1
    batches: tuple[int, ...] = ()
    prompts: tuple[int, ...] = ()
    completions: tuple[int, ...] = ()
    dtype: str | None = None
    max_model_len: int | None = None
    gpu_memory_utilization: str | None = None  # as it was spelled
    flags: tuple[Word, ...] = ()

    @property
    def stem(self) -> str:
        """Of its result files, below the sweep's folder."""
        return f"{self.name}/{self.name}_tp{self.tp}"

    @property
    def can_be_paired(self) -> bool:
        return len({len(self.prompts), len(self.completions)} - {1}) < 2

    def lengths(self, *, paired: bool) -> list[tuple[int, int]]:
        """A single prompt or completion length pairs with each of the others."""
        if paired and len(self.prompts) > 1 and len(self.completions) > 1:
            return list(dict.fromkeys(zip(self.prompts, self.completions, strict=False)))
        return list(dict.fromkeys(product(self.prompts, self.completions)))

    def points(self, *, paired: bool) -> list[Point]:
        batches = dict.fromkeys(self.batches)
        return [Point(batch, *pair) for pair in self.lengths(paired=paired) for batch in batches]


def read_name(text: str) -> str:
    """It names a folder, so it must not be a path."""
    name = text.strip()
    if not name:
        raise ValueError("is empty")
    if re.search(r"[/\\;]", name) or name.startswith(".") or not name.isprintable():
        raise ValueError(
            f"names a folder, so it cannot start with a dot or hold / \\ ; or a control "
            f"character, as {_shown(name)} does"
        )
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"is longer than {_LONGEST_NAME} bytes")
    return name


def name_for(path: str) -> str:
    """For a model that was given none."""
    last = path.rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.+-]+", "-", last).strip(".-")[: _LONGEST_NAME // 4] or "model"


def read_path(text: str) -> str:
    path = text.strip()
    if not path or path.startswith("-") or not path.isprintable():
        raise ValueError(f"must be a folder or a Hugging Face name, not {_shown(path)}")
    return path


def read_count(text: str) -> int:
    digits = _narrow(text)
    if not re.fullmatch(r"[0-9]{1,9}(?:\.0+)?", digits) or not 0 < float(digits) <= _LARGEST:
        raise ValueError(f"must be a whole number from 1 to {_LARGEST:,}, not {_shown(text)}")
    return int(float(digits))


def read_counts(text: str) -> tuple[int, ...]:
    items = _narrow(text).replace(",", " ").split()
    if not 0 < len(items) <= _LONGEST_LIST:
        raise ValueError(f"must list 1 to {_LONGEST_LIST} numbers, as in 1,8,32")
    if grouped := next((item for item in items if re.fullmatch(r"0[0-9]{2}", item)), None):
        raise ValueError(f"has {grouped!r}: commas divide the list, so write 1024 and not 1,024")
    return tuple(map(read_count, items))


def read_dtype(text: str) -> str:
    dtype = text.strip().lower()
    if (dtype := _SHORT_DTYPES.get(dtype, dtype)) not in DTYPES:
        raise ValueError(f"must be one of {', '.join(DTYPES)}, not {_shown(text)}")
    return dtype


def read_length(text: str) -> int | None:
    """None leaves it to the model."""
    length = _narrow(text)
    if length.lower() in ("auto", "-1"):
        return None
    if short := re.fullmatch(r"([0-9]{1,6})([kKmM])", length):
        return read_count(str(int(short[1]) * _SUFFIXES[short[2]]))
    return read_count(text)


def read_share(text: str) -> str:
    share = re.sub(r"^(?=\.)", "0", _narrow(text).replace(",", "."))
    if (
        not re.fullmatch(r"[0-9](?:\.[0-9]{1,20})?(?:[eE][-+]?[0-9]{1,2})?", share)
        or not 0 < float(share) <= 1
    ):
        raise ValueError(f"must be above 0 and at most 1, as in 0.9, not {_shown(text)}")
    return share


# In the order of a model list. Each raises ValueError, with what follows the field's name.
READERS: dict[str, Callable[[str], Any]] = {
    "name": read_name,
    "path": read_path,
    "tp": read_count,
    "batches": read_counts,
    "prompts": read_counts,
    "completions": read_counts,
    "dtype": read_dtype,
    "max_model_len": read_length,
    "gpu_memory_utilization": read_share,
}


def _narrow(text: str) -> str:
    """An East Asian keyboard types digits and commas at full width."""
    return unicodedata.normalize("NFKC", text).strip()


def _shown(text: str) -> str:
    return repr(text.strip()[:60])
