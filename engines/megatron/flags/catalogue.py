"""Every flag of the newest Megatron, and what a flag that it lacks may stand for."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any

from engines.megatron import releases
from engines.megatron.flags.spec import Flag


def flag(name: str) -> Flag[Any] | None:
    return releases.NEWEST.flag(name)


def likely_meant(name: str, names: Collection[str]) -> str | None:
    """The real flag that this is a slip for. A fork's own flag is usually far from all."""
    spelled = name.lower().replace("_", "-")[:100]
    near = [known for known in names if abs(len(known) - len(spelled)) <= 3]
    close = difflib.get_close_matches(spelled, near, 1, cutoff=0.88)
    cut_short = [known for known in names if known.startswith(spelled)]
    return close[0] if close else cut_short[0] if len(cut_short) == 1 else None


def misspelt_choice(word: str, choices: Iterable[str]) -> str | None:
    """The choice that this is a slip for. Forks add numbers and endings: Llama3Tokenizer, adamw."""

    def is_apart(choice: str) -> bool:
        same_letters = re.sub(r"\d", "", choice) == re.sub(r"\d", "", typed)
        return choice != typed and (same_letters or typed.startswith(choice))

    typed = word.lower()[:100]
    near = {choice.lower(): choice for choice in choices if not is_apart(choice.lower())}
    return next((near[c] for c in difflib.get_close_matches(typed, near, 1, cutoff=0.85)), None)
