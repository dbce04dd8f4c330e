"""What is searched for, and which lines of a block hold it as the user would see them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from engines.errors import UserError
from engines.logs.io import text
from engines.masking import Masker
from engines.patterns import Pattern, escape

_MOST_COMPLEX = 3000
_MOST_SPANS = 200
_SAMPLE = 16 << 10
_BLOCKS_PER_SAMPLE = 64
_ESCAPED = re.compile(r"\\(?:[pPx]\{[^}]*\}|[pP].|.)")


@dataclass(frozen=True)
class Query:
    text: str
    is_regex: bool = False
    is_exact: bool = False  # otherwise letter case counts only if the text has a capital

    @property
    def ignores_case(self) -> bool:
        letters = _ESCAPED.sub("", self.text) if self.is_regex else self.text
        return not self.is_exact and letters == letters.lower()


class Matcher:
    def __init__(self, query: Query) -> None:
        """Refuses an expression that is malformed, or could be slow."""
        self.query = query
        self._wanted = os.fsencode(query.text).decode(errors="replace")
        flags = "(?i)" if query.ignores_case else ""
        expression = self._wanted if query.is_regex else escape(self._wanted)
        try:
            self._pattern = Pattern(flags + expression)
        except UserError as error:
            raise UserError(str(error).replace(flags, "", 1)) from error
        if query.is_regex and self._pattern.complexity > _MOST_COMPLEX:
            raise UserError("the expression is too complex: use smaller repeat counts")
        self._is_ascii_literal = not query.is_regex and self._wanted.isascii()
        self._gates: list[Pattern] = []
        self._blocks_seen = 0

    def spans(self, shown: str) -> list[tuple[int, int]]:
        return list(islice(self._pattern.spans(shown), _MOST_SPANS))

    def matches(self, shown: str) -> bool:
        return self._pattern.occurs_in(shown.encode())

    def may_match(self, block: bytes) -> bool:
        return next(self._candidates(self._searchable(block)), None) is not None

    def shown(self, block: bytes, mask: Masker) -> list[str]:
        """The matching lines, as plain text."""
        found = self._candidates(self._searchable(block))
        return [line for _, line in self._unless_secret(list(found), mask)]

    def offsets(self, block: bytes, mask: Masker) -> list[int]:
        """Where the matching lines start."""
        searchable = self._searchable(block)
        found = self._unless_secret(list(self._candidates(searchable)), mask)
        if searchable is block or not found:
            return [start for start, _ in found]
        original = dict(zip(_line_starts(searchable), _line_starts(block), strict=True))
        return [original[start] for start, _ in found]

    def _searchable(self, block: bytes) -> bytes:
        block = text.without_escapes(block)
        is_ready = self._is_ascii_literal or block.isascii()
        return block if is_ready else text.decode(block).encode()

    def _candidates(self, block: bytes) -> Iterator[tuple[int, bytes]]:
        """Each line's start, and its last drawing that matches: a progress bar has many."""
        if self._is_ascii_literal and self._wanted and not self._passes_gate(block):
            return
        if b"\r" not in block:
            yield from ((start, block[start:end]) for start, end in self._pattern.lines(block))
            return
        drawings: dict[int, bytes] = {}
        line_start = looked_to = 0
        for start, end in self._pattern.lines(block.replace(b"\r", b"\n")):
            line_start = block.rfind(b"\n", looked_to, start) + 1 or line_start
            looked_to, drawings[line_start] = start, block[start:end]
        yield from drawings.items()

    def _unless_secret(self, found: list[tuple[int, bytes]], mask: Masker) -> list[tuple[int, str]]:
        """A match that the mask hides is none, or a secret could be guessed letter by letter."""
        if not found:
            return []
        plain = text.plain_lines(b"\n".join(line for _, line in found))
        rows = zip(found, plain.split("\n"), mask(plain).split("\n"), strict=True)
        return [
            (at, masked) for (at, _), line, masked in rows if masked == line or self.matches(masked)
        ]

    def _passes_gate(self, block: bytes) -> bool:
        """Whether the block holds the text from its rarest character on.

        RE2 skips to a pattern's first byte with `memchr`, so this is up to ten times faster.
        """
        if self._blocks_seen % _BLOCKS_PER_SAMPLE == 0:
            self._gates = self._choose_gates(block[-_SAMPLE:])
        self._blocks_seen += 1
        return any(gate.occurs_in(block) for gate in self._gates)

    def _choose_gates(self, sample: bytes) -> list[Pattern]:
        any_case, wanted = self.query.ignores_case, self._wanted
        sample = sample.lower() if any_case else sample
        at = min(
            range(min(len(wanted), 64)),
            key=lambda i: (wanted[i:].encode() in sample, sample.count(wanted[i].encode())),
        )
        initials = {wanted[at], wanted[at].upper()} if any_case else {wanted[at]}
        rest = f"(?{'i' * any_case}:{escape(wanted[at + 1 :])})"
        return [Pattern((escape(initial) + rest).encode()) for initial in initials]


def _line_starts(block: bytes) -> Iterator[int]:
    yield 0
    yield from (newline.end() for newline in re.finditer(b"\n", block))
