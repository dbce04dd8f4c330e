"""How grave a line is, by the marks that loggers put on it and not by the words it holds."""

import re
from enum import IntEnum

from engines.patterns import Pattern


class Severity(IntEnum):
    WARNING = 1
    ERROR = 2


_ERROR = (
    rb"\b(?:ERROR|FATAL|CRITICAL|FAILED)\b|\b[EF]\d{3,4} \d\d:\d\d|\bE[A-Z]\d{4}\b"  # glog, Ascend
    rb"|\b(?:[Ee]rror|[Ff]atal): |\w(?:Error|Exception)(?:: |:?\r?$)"
    rb"|Traceback \(most recent call last\)|During handling of the above exception"
    rb"|The above exception was the direct cause"
    rb"|terminate called |  what\(\): |Exception raised from |frame #\d+: "
    rb"|Segmentation fault|Bus error|\(core dumped\)|\d Killed |Memory access fault by GPU"
    rb"|Root Cause \(first|  (?:host|rank|exitcode|traceback) +: "  # torchrun's summary
)
_WARNING = rb"\bWARN(?:ING)?\b|\bW\d{3,4} \d\d:\d\d|Warning: |\bwarning: "
# The dots are those of Megatron's list of arguments, whose values may be any word.
_HARMLESS = rb"\b(?:INFO|DEBUG|TRACE)\b|\bI\d{3,4} \d\d:\d\d| \.{5,} "
_MARK = re.compile(rb"(?P<error>%s)|(?P<warning>%s)|%s" % (_ERROR, _WARNING, _HARMLESS))
_MARKED_WITHIN = 1024  # bytes from the start of the line

# These match every line of that severity or above, and few others.
HINTS = {Severity.ERROR: Pattern(_ERROR), Severity.WARNING: Pattern(_ERROR + b"|" + _WARNING)}


def severity_of(line: bytes) -> int:
    """0 for an ordinary line. The first mark decides: a warning may well quote an error."""
    mark = _MARK.search(line, 0, _MARKED_WITHIN)
    return Severity[mark.lastgroup.upper()] if mark and mark.lastgroup else 0
