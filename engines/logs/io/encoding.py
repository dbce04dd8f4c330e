"""Tells a file in which no line would be found, by its first bytes."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.logs.io.file import open_log

_PACKED = {
    rb"\x1f[\x8b\x9d]": "gzip -dc",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd -dc",
    rb"\xfd7zXZ\x00|\x5d\x00\x00": "xz -dc",
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": "bzip2 -dc",
    rb"\x04\x22\x4d\x18": "lz4 -dc",
    rb"PK\x03\x04": "unzip -p",
    rb"7z\xbc\xaf\x27\x1c": "7z e -so",
}


def require_text(path: Path) -> None:
    """A file that cannot be read passes, since whoever reads it next says why."""
    start = b""
    with suppress(UserError), open_log(path) as log:
        start = log.read(0, 16)
    for magic, command in _PACKED.items():
        if re.match(magic, start):
            raise UserError(f"{path} is compressed: unpack it first, with `{command}`")
    if not start and path.suffix.lower() in (".zst", ".xz", ".bz2", ".zip"):  # as yet
        raise UserError(f"{path} is compressed: unpack it first")
    with suppress(OSError):
        if path.suffix.lower() == ".gz" and not path.stat().st_size:
            raise UserError(f"{path} is empty: is it still being compressed?")
    if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise UserError(f"{path} is UTF-16: convert it with `iconv -f utf-16 -t utf-8`")
