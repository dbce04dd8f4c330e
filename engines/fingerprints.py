"""Recognises a key that a job inherited, later and without it, by a digest.

Only long keys get one: the digest of a short password could be searched.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from engines.patterns import Pattern

_LETTER, _SHORTEST, _LONGEST = "[A-Za-z0-9_+/-]", 16, 999
_WORD = re.compile(f"{_LETTER}{{{_SHORTEST},}}")
_IN_A_LINE = re.compile(rf"(\x1b\[[0-9;]*m)?({_WORD.pattern})".encode())
_FINGERPRINT = re.compile(r"(\d{2,3}):[0-9a-f]{16}")


def of(secrets: Iterable[str]) -> tuple[str, ...]:
    words = (word for secret in secrets for word in _WORD.findall(secret))
    return tuple(sorted({_fingerprint(word) for word in words if len(word) <= _LONGEST}))


class Recogniser:
    def __init__(self, fingerprints: Iterable[str]) -> None:
        known = [match for each in fingerprints if (match := _FINGERPRINT.fullmatch(each))]
        self._known = {match[0] for match in known}
        words = "|".join(f"{_LETTER}{{{length}}}" for length in {int(m[1]) for m in known})
        other = _LETTER.replace("[", "[^")
        # Colour codes end in a letter, which would seem to start the word.
        self._suspect = Pattern(rf"(?:^|{other}|\x1b\[[0-9;]*m)(?:{words})(?:$|{other})".encode())
        self._lengths = {int(match[1]) for match in known}

    def hide(self, block: bytes, mask: str) -> bytes:
        def replace(match: re.Match[bytes]) -> bytes:
            word = match[2].decode()
            is_known = len(word) in self._lengths and _fingerprint(word) in self._known
            return (match[1] or b"") + mask.encode() if is_known else match[0]

        return self._suspect.rewrite(block, lambda line: _IN_A_LINE.sub(replace, line))


@lru_cache(maxsize=4096)
def _fingerprint(word: str) -> str:
    import hashlib  # which loads OpenSSL, and the first frame does without

    return f"{len(word)}:{hashlib.sha256(word.encode()).hexdigest()[:16]}"
