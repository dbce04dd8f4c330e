"""Users' text, made fit for the screen. A `Text` is never read as markup."""

from collections.abc import Iterable

from rich.text import Text

from engines.findings import Finding
from engines.logs.text import plain
from engines.masking import Masker

SEVERITY_MARKS = {"error": ("✗", "bold red"), "warning": ("!", "bold yellow")}
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}


def literal(text: str, style: str = "") -> Text:
    """With control characters drawn rather than obeyed."""
    return Text(plain(text.translate(_PICTURES)).expandtabs(4), style)


def one_line(text: str, style: str = "") -> Text:
    return literal(text[:1000].replace("\n", "↵"), style)


def findings_text(findings: Iterable[Finding], mask: Masker) -> Text:
    return Text("\n").join(
        Text.assemble(SEVERITY_MARKS[finding.severity], " ", literal(mask(finding.message)))
        for finding in findings
    )
