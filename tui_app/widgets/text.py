"""Users' text, made fit for the screen. A `Text` is never read as markup."""

import re
from collections.abc import Iterable

from rich.text import Text

from engines.findings import Finding
from engines.logs.io.text import plain
from engines.masking import Masker

SEVERITY_MARKS = {"error": ("✗", "bold red"), "warning": ("!", "bold yellow")}
_DIFF_STYLES = {"--- ": "bold", "+++ ": "bold", "@@": "dim", "-": "red", "+": "green"}
_DIFF_LINE = re.compile(rf"^({'|'.join(map(re.escape, _DIFF_STYLES))}).*", re.MULTILINE)
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}


def literal(text: str, style: str = "") -> Text:
    """With control characters drawn rather than obeyed."""
    return Text(plain(text.translate(_PICTURES)).expandtabs(4), style)


def one_line(text: str, style: str = "") -> Text:
    return literal(text[:1000].replace("\n", "↵"), style)


def diff_text(text: str) -> Text:
    """Any text above the first file's name is left plain."""
    shown = literal(text)
    if start := re.search(r"^--- .*\n\+\+\+ ", shown.plain, re.MULTILINE):
        for line in _DIFF_LINE.finditer(shown.plain, start.start()):
            shown.stylize(_DIFF_STYLES[line[1]], *line.span())
    return shown


def findings_text(findings: Iterable[Finding], mask: Masker) -> Text:
    return Text("\n").join(
        Text.assemble(SEVERITY_MARKS[finding.severity], " ", literal(mask(finding.message)))
        for finding in findings
    )
