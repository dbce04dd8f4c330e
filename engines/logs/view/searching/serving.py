"""The process that a `Searcher` starts. It ends with its standard input."""

import pickle
import sys
import time
from contextlib import suppress
from typing import IO

from engines.errors import UserError
from engines.logs.view.searching.scan import Found, Search, find

Answer = float | Found | UserError | None  # a float is the share of the log searched so far
_PROGRESS_EVERY_S = 0.2


def main(_: list[str]) -> None:
    with suppress(EOFError, BrokenPipeError):
        while True:
            send(_answer(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def send(message: Search | Answer, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _answer(search: Search) -> Answer:
    told = time.monotonic()

    def progress(share: float) -> None:
        nonlocal told
        if time.monotonic() - told > _PROGRESS_EVERY_S:
            told = time.monotonic()
            send(float(share), sys.stdout.buffer)

    try:
        return find(search, progress)
    except UserError as error:
        return error
