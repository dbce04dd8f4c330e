"""What a user calls a job, and notes of it. Unlike its record, these can change."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from engines.errors import UserError, explained
from engines.files import replace_file

FILE = "label.json"
LONGEST_NAME, LONGEST_NOTE = 200, 4000


@dataclass(frozen=True)
class Label:
    name: str | None = None  # in place of the one that it was launched with
    note: str | None = None


def read(folder: Path) -> Label:
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        stored = json.loads((folder / FILE).read_bytes())
        texts = (stored.get(field) for field in ("name", "note"))
        return Label(*(text if isinstance(text, str) else None for text in texts))
    return Label()


def write(folder: Path, *, name: str | None = None, note: str | None = None) -> Label:
    """None keeps what is there, and an empty text removes it."""
    if len(note or "") > LONGEST_NOTE:
        raise UserError(f"a note has at most {LONGEST_NOTE} characters")
    before = read(folder)
    label = Label(
        before.name if name is None else as_name(name) if name.strip() else None,
        before.note if note is None else note.strip() or None,
    )
    with explained(f"write {folder / FILE}"):
        replace_file(folder / FILE, json.dumps(asdict(label), indent=2).encode())
    return label


def as_name(text: str) -> str:
    name = " ".join(text.split())
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise UserError(f"a name is 1 to {LONGEST_NAME} printable characters")
    return name
