"""Which column of a model list is which, by its heading."""

import re

from engines.vllm.models import FLAG_OF, READERS

_EXACT = {name: name for name in READERS}
_EXACT |= {flag.replace("-", "_"): name for name, flag in FLAG_OF.items() if name != "path"}
# The first that is found counts.
_HINTS = {
    "gpu_memory_utilization": r"mem|util",
    "dtype": r"type|precision",
    "batches": r"batch|\bbsz?\b|num prompts|request|concurren",
    "prompts": r"prompt|input|prefill|\b(?:in|isl)\b",
    "completions": r"completion|output|decode|\b(?:out|osl|gen|new)\b",
    "max_model_len": r"max.*len|context|ctx",
    "tp": r"\btp|tensor",
    "path": r"path|dir|folder",
    "name": r"name",
}
_LISTS = {"batches", "prompts", "completions"}  # no value shows which of these it is
_NUMBERS = re.compile(r"[\d\s.,]+")
_FEWEST_NAMES = 4


def columns_of(fields: list[str], *, is_comment: bool) -> list[str] | None:
    """None if it is no heading. A column that is none of ours has no name.

    Raises ValueError if the order is not the usual one, and cannot be told.
    """
    if any(map(_NUMBERS.fullmatch, fields)):
        return None
    named = _named(fields)
    is_plain = not is_comment and named[2:3] == ["tp"] and not re.search(r"\d", "".join(fields[2:]))
    if sum(map(bool, named)) < _FEWEST_NAMES and not is_plain:
        return None
    usual = [*READERS]
    if set(named) >= set(usual):
        return named
    if all(name in ("", own) for name, own in zip(named, usual, strict=False)):
        return usual
    missing = [name for name in usual[: len(named)] if name not in named]
    if named.count("") == len(missing) and len(_LISTS.intersection(missing)) < 2:
        rest = iter(missing)
        return [*(name or next(rest) for name in named), *usual[len(named) :]]
    if is_comment and len(named) < len(usual):
        return None
    raise ValueError(f"the heading does not say which column is {' and which '.join(missing)}")


def _named(fields: list[str]) -> list[str]:
    words = [re.sub(r"[\W_]+", " ", field.lower()).strip() for field in fields]
    exact = [_EXACT.get(each.replace(" ", "_"), "") for each in words]
    hinted = [
        name or next((hint for hint in _HINTS if re.search(_HINTS[hint], each)), "")
        for name, each in zip(exact, words, strict=True)
    ]
    return [
        name or (hint if hinted.count(hint) == 1 else "")
        for name, hint in zip(exact, hinted, strict=True)
    ]
