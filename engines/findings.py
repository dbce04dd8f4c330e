"""What a check has to say about a configuration."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning"]
# New values by dotted profile key, as they would be typed. True turns a switch on; None removes.
Fix = Mapping[str, str | Literal[True] | None]


@dataclass(frozen=True)
class Finding:
    severity: Severity
    rule: str
    message: str
    keys: tuple[str, ...] = ()  # the dotted profile keys that it is about
    fix: Fix = field(default_factory=dict, hash=False)


def errors_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity != "error")
