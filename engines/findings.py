"""What a check has to say about a configuration."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    rule: str
    message: str
    keys: tuple[str, ...] = ()  # the dotted profile keys that it is about
