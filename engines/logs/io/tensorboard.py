"""TensorBoard's event files as lines of JSON, one for each step."""

import json
import math
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from engines.errors import UserError

_MARK = "tfevents"
_LARGEST_EVENT = 1 << 20  # a larger one holds a picture or a graph
_FRAME = struct.Struct("<QI")  # an event's length, and that length's checksum
_BY_ANOTHER_AXIS = (" vs samples", " vs tokens")  # Megatron's, whose step is no step
# Field numbers in TensorFlow's event.proto, summary.proto and tensor.proto.
_STEP, _SUMMARY = 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_TYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6
_FORMATS = {1: "<f", 2: "<d"}  # by a tensor's type


def files_of(path: Path) -> list[Path]:
    """Oldest first, as their names begin with the time. Trainers often add a folder or two."""
    if not path.is_dir():
        return [path]
    for depth in range(3):
        if found := [*path.glob("*/" * depth + f"*.{_MARK}.*")]:
            break
    runs = sorted({each.parent for each in found})
    if len(runs) > 1:
        names = ", ".join(os.path.relpath(run, path) for run in runs[:5])
        raise UserError(f"{path} holds {len(runs)} runs: name one of them, such as {names}")
    return sorted(found, key=lambda each: each.name.partition(_MARK)[2])


def write_lines(events: BinaryIO, lines: BinaryIO, most: float = math.inf) -> int:
    """From where `events` stands to its last whole event, or `most` bytes on. Returns where."""
    end, row = events.tell(), dict[str, float]()
    size = os.fstat(events.fileno()).st_size
    until = end + most
    while end < until and len(frame := events.read(_FRAME.size)) == _FRAME.size:
        length = _FRAME.unpack(frame)[0]
        if (after := end + _FRAME.size + length + 4) > size:
            break
        step, scalars = _scalars(events.read(length)) if length < _LARGEST_EVENT else (0, {})
        end = events.seek(after)
        if scalars and row and row["step"] != step:
            lines.write(json.dumps(row).encode() + b"\n")
            row = {}
        if scalars:
            row = row or {"step": step}
            row |= scalars
    if row:
        lines.write(json.dumps(row).encode() + b"\n")
    return end


def _scalars(event: bytes) -> tuple[int, dict[str, float]]:
    with suppress(IndexError, TypeError, ValueError, struct.error):  # it is damaged
        fields = dict(_fields(event))
        found = {}
        for _, value in _fields(_bytes(fields.get(_SUMMARY, b""))):
            parts = dict(_fields(_bytes(value)))
            tag = _bytes(parts.get(_TAG, b"")).decode(errors="replace")
            is_wanted = tag != "step" and not tag.endswith(_BY_ANOTHER_AXIS)
            if is_wanted and (number := _number(parts)) is not None:
                found[tag] = float(f"{number:.7g}")  # the digits that a single float holds
        return int(fields.get(_STEP, 0)), found
    return 0, {}


def _number(value: dict[int, int | bytes]) -> float | None:
    if _SIMPLE_VALUE in value:
        return float(struct.unpack("<f", _bytes(value[_SIMPLE_VALUE]))[0])
    tensor = dict(_fields(_bytes(value.get(_TENSOR, b""))))
    layout = _FORMATS.get(int(tensor.get(_TYPE, 0)))
    data = _bytes(tensor.get(_CONTENT) or tensor.get(_FLOATS) or tensor.get(_DOUBLES) or b"")
    is_a_scalar = layout is not None and len(data) == struct.calcsize(layout)
    return float(struct.unpack(layout, data)[0]) if layout and is_a_scalar else None


def _bytes(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise TypeError
    return value


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Of a protocol buffer, by number."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire_type, length = key & 7, 8 if key & 7 == 1 else 4
        if wire_type in (0, 2):
            length, at = _varint(message, at)
        if wire_type == 0:
            yield key >> 3, length
        else:
            yield key >> 3, message[at : at + length]
            at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            return value, at + place + 1
    raise ValueError
