"""How much of a script is followed. Past any of these it is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from engines.errors import UserError

FILE_BYTES = 1 << 20
VALUE_LENGTH = 1 << 18
WORDS = 20_000
NESTING = 64
LOOP_TURNS = 10_000
STEPS = 100_000
LAUNCHES = 256

_CHARACTERS_PER_STEP = 20_000
_ITEMS_PER_STEP = 400


class ScriptError(UserError):
    def __init__(self, where: str, cause: str) -> None:
        super().__init__(f"{where}: {cause}")
        self.where = where


class PastLimit(ScriptError):
    def __init__(self, where: str, excess: str) -> None:
        super().__init__(where, f"{excess}, which is the limit for a script")


class Budget:
    """Counts all the work on one script, and knows the line that it has reached."""

    def __init__(self) -> None:
        self.where = ""
        self.steps = 0.0
        self._depth = 0

    def spend(self, steps: float = 1) -> None:
        self.steps += steps
        if self.steps > STEPS:
            raise PastLimit(self.where, f"reading takes more than {STEPS:,} steps")

    def copied(self, items: int) -> None:
        self.spend(items / _ITEMS_PER_STEP)

    def allow_size(self, length: int) -> None:
        if length > VALUE_LENGTH:
            raise PastLimit(self.where, f"a value is longer than {VALUE_LENGTH:,} characters")

    def allow_length(self, length: int) -> None:
        """For a value that is copied whole."""
        self.allow_size(length)
        self.spend(length / _CHARACTERS_PER_STEP)

    def allow_words(self, count: int) -> None:
        if count > WORDS:
            raise PastLimit(self.where, f"a list has more than {WORDS:,} words")

    def allow_turn(self, turn: int, where: str) -> None:
        if turn >= LOOP_TURNS:
            raise PastLimit(where, f"a loop turns more than {LOOP_TURNS:,} times")

    def too_deep(self) -> PastLimit:
        return PastLimit(self.where, f"nesting is more than {NESTING} deep")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        if self._depth >= NESTING:
            raise self.too_deep()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
