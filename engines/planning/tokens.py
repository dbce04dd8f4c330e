"""A count of tokens, as people write it."""

import re

from engines.errors import UserError

_COUNT = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?) ?([kmbgt]?)")
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}


def parse(text: str) -> float:
    plain = re.sub(r",(?=\d{3})", "", text.strip().lower().replace("_", ""))
    found = _COUNT.fullmatch(plain)
    if not found or not 1 <= (count := float(found[1]) * 10.0 ** _POWERS[found[2]]) <= 1e24:
        raise UserError(f"a number of tokens is like 2T, 300B or 1.5e12, and not {text!r}")
    return count


def spell(count: float) -> str:
    """Briefly, where that reads back as the same count."""
    short = (
        f"{count / 10 ** _POWERS[unit]:g}{unit.upper()}"
        for unit in "tbm"
        if count >= 10 ** _POWERS[unit]
    )
    return next((text for text in short if parse(text) == count), f"{count:.15g}")
