"""What one line says about a failure."""

import re
from dataclasses import dataclass, field

from engines.logs import signatures, text
from engines.logs.remembering import NOT_SAVED
from engines.logs.signatures import Weight
from engines.logs.tracebacks import Traceback

MAX_TEXT = 16 << 10
# Megatron appends "when instantiating ..." to whatever a layer raises.
_BARE_ASSERTION = re.compile(r"AssertionError(?:\s*$|: +when instantiating)")


@dataclass
class Clue:
    kind: str
    weight: Weight
    is_vague: bool = False  # the next lines may say what really happened
    is_fatal: bool = True  # a thread can die and its process go on
    assertion: str = ""  # the code of an assertion that has no message
    line: int = 0
    offset: int = 0  # of the line, in bytes
    drawing: int = 0  # which part of a line that carriage returns divide
    steps: int = 0  # good ones before it
    rank: int | None = None
    host: str | None = None
    task: int | None = None  # srun's
    pid: int | None = None
    text: str = field(default="", metadata=NOT_SAVED)  # it may hold a secret


def drawings(raw: bytes) -> list[str]:
    """An error can be glued to the end of a progress bar."""
    return text.plain(text.decode(raw.rstrip(b"\r")).replace("\r", "\n")).split("\n")


def classify(parts: list[str], traceback: Traceback | None) -> Clue | None:
    """`traceback` is the one that this line ends."""
    if traceback and traceback.is_handled:
        return None
    for number, said in enumerate(parts):
        if clue := _clue_in(said, traceback if number == len(parts) - 1 else None):
            clue.text, clue.drawing = said, number
            is_general = clue.kind in ("exception", "network", "killed")
            clue.is_vague = is_general and bool(signatures.VAGUE.search(said))
            if traceback:
                clue.is_fatal = not traceback.is_in_thread
                if _BARE_ASSERTION.search(said):
                    clue.assertion = text.plain_line(traceback.last_source).strip()
            return clue
    return None


def _clue_in(said: str, traceback: Traceback | None) -> Clue | None:
    exception = signatures.EXCEPTION.search(said)
    if signatures.HARMLESS.search(said, 0, exception.start() if exception else len(said)):
        return None
    is_exception = bool(traceback or exception)
    for signature in signatures.STANDALONE + signatures.EXCEPTIONS * is_exception:
        if signature.pattern.search(said):
            return Clue(signature.kind, signature.weight)
    if not is_exception:
        return None
    is_check = "AssertionError" in said or "ValueError" in said
    refused = is_check and traceback and signatures.VALIDATORS.search(traceback.last_frame)
    return Clue("config" if refused else "exception", Weight.CAUSE)
