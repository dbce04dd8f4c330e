"""The one exception that front ends show as a message rather than a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something the user can mend. The message names the cause."""


@contextmanager
def explained(attempt: str) -> Iterator[None]:
    """Reword an operating-system error as "cannot <attempt>: <cause>"."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot {attempt}: {error.strerror or error}") from error
