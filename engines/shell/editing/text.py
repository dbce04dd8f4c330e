"""Where a name stands in a script's files, how far its value goes, and how to spell another."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from engines.jobs.words import Expand, Word, quote
from engines.shell.launches import Launch
from engines.shell.parsing import grammar
from engines.shell.script import Patch, Script
from engines.shell.shell import Shell
from engines.shell.syntax import Region, Span

_ENDS_A_WORD = " \t\n\"'\\);|&<>,`"
_NEXT_FLAG = re.compile(r"""\s\\?["']?--[A-Za-z]""")
_PAIRS = {"$(": "()", "${": "{}"}
_MOST_ENDS = 2000
_SHORTEST_TRIED = 4
_YAML = (".yaml", ".yml")
_regions = lru_cache(maxsize=32)(grammar.regions)


class Site(NamedTuple):
    """Where a name stands."""

    file: str
    span: Span
    step: int  # the last that ran it before the launch, or -1

    @property
    def is_yaml(self) -> bool:
        return self.file.endswith(_YAML)


def sites(script: Script, shell: Shell, launch: Launch, pattern: str) -> list[Site]:
    """Outside comments. Those that ran come first, the latest before the others."""
    found = []
    steps = shell.report.steps[: launch.steps_before]
    for file in shell.report.texts:
        if (text := script.texts.get(file)) is None:
            continue
        for match in re.finditer(pattern, text, re.MULTILINE):
            at = match.start()
            if not _is_in_a_comment(file, text, at):
                ran = (
                    number
                    for number in reversed(range(len(steps)))
                    if (command := steps[number].command).file == file
                    and command.span.start <= at < command.span.end
                    and not command.source.startswith(("echo", "printf"))
                )
                found.append(Site(file, Span(at, match.end()), next(ran, -1)))
    return sorted(found, key=lambda site: (site.step, site.span), reverse=True)


def _is_in_a_comment(file: str, text: str, at: int) -> bool:
    before = text[text.rfind("\n", 0, at) + 1 : at]
    if file.endswith(_YAML) or "#" not in before:
        return "#" in before
    return context(text, at).opener == "#"


def context(text: str, at: int) -> Region:
    """The innermost."""
    around = (region for region in _regions(text) if region.start <= at < region.end)
    return max(around, default=Region(0, len(text) + 1, ""))


def value_ends(text: str, start: int, value: int, count: int) -> list[int]:
    """Where values that begin at `value` may end, for a patch from `start`. `count` is a hint."""
    ends = [*islice(_word_ends(text, start, value), _MOST_ENDS)]
    spaced = [end for end in ends if text[end : end + 1].isspace()]
    likely = [*ends[:_SHORTEST_TRIED], *spaced[:_SHORTEST_TRIED], *spaced[count - 1 : count]]
    return sorted({*likely, *ends[-2:]})


def _word_ends(text: str, start: int, at: int) -> Iterator[int]:
    region, first = context(text, start), at
    while at < min(len(text), region.end):
        if _NEXT_FLAG.match(text, at) and _is_balanced(text[start:at], region):
            return
        if pair := _PAIRS.get(text[at : at + 2]):
            at = _past_pair(text, at + 1, pair)
        else:
            at += 2 if text[at] == "\\" else 1
        is_end = text[at : at + 1] in _ENDS_A_WORD and not text[at - 1 : at].isspace()
        is_end = is_end and at > first and _is_balanced(text[start:at], region)
        if is_end and context(text, min(at, len(text))) == region:
            yield at


def _is_balanced(piece: str, region: Region) -> bool:
    """In the quotes of the shell that will read this string."""
    inner = {'"': ("'", '\\"'), "'": ('"',), "<<": ("'", '"'), "<<'": ("'", '"')}
    return all(piece.count(mark) % 2 == 0 for mark in inner.get(region.opener, ()))


def _past_pair(text: str, at: int, pair: str) -> int:
    depth = 0
    for index in range(at, len(text)):
        depth += (text[index] == pair[0]) - (text[index] == pair[1])
        if not depth:
            return index + 1
    return len(text)


def word_starts(text: str, span: Span) -> list[int]:
    """Also of the words inside strings."""
    found = re.compile(r"""(?<![^\s"';&|(])[^\s"';&|()\\]""").finditer(text, *span)
    return sorted({span.start, *(match.start() for match in found)})


def word_ends(text: str, span: Span) -> list[int]:
    found = re.compile(r"""[^\s;&|\\](?=[\s"';&|)]|\\["\n]|\Z)""").finditer(text, *span)
    return [match.end() for match in found]


def spellings(words: Sequence[Word], opener: str, before: str = "") -> list[str]:
    """Of these words after `before`, for each number of shells that may read the text."""
    bare = " ".join(word.template if isinstance(word, Expand) else word for word in words)
    quoted = " ".join(map(quote, words))
    codes = [*layers(before + quoted), before + shlex.quote(quoted), before + bare]
    if bare == quoted:
        codes = [before + bare]
    found = [escaped(code, opener) for code in codes]
    if Expand in map(type, words) and re.fullmatch(r"[\w${}/.:,=+ -]*", bare):
        found.append(before + bare)  # for a string that is only split, and not read again
    return [*dict.fromkeys(found)]


def layers(code: str) -> list[str]:
    """Shell code, as it is and inside the quotes that a further shell may take off."""
    return [code, escaped(code, '"'), escaped(code, "'")]


def escaped(text: str, opener: str) -> str:
    """So that it stands for itself in such a region."""
    match opener:
        case '"':
            return re.sub(r'[\\"$`]', r"\\\g<0>", text)
        case "<<":
            return re.sub(r"[\\$`]", r"\\\g<0>", text)
        case "'":
            return text.replace("'", "'\\''")
        case "$'":
            return re.sub(r"[\\']", r"\\\g<0>", text)
    return text


def removals(file: str, text: str, span: Span) -> Iterator[Patch]:
    """The tidiest first: with its line if that holds no more, or with the space before it."""
    start, end = span
    line = text.rfind("\n", 0, start) + 1
    rest = re.compile(r"[ \t]*(?:\\|#.*)?\n").match(text, end)
    if rest and not text[line:start].strip():
        continued = re.search(r"[ \t]*\\\n\Z", text[max(0, line - 200) : line])
        if continued and not rest[0].endswith("\\\n"):  # it ends a command, which must end earlier
            yield Patch(file, Span(line - len(continued[0]), end), "")
        yield Patch(file, Span(line, rest.end()), "")
    if spaces := re.compile(r"[ \t]+").match(text, end):
        yield Patch(file, Span(start, spaces.end()), "")
    yield Patch(file, Span(len(text[:start].rstrip(" \t")), end), "")
    yield Patch(file, span, "")


def line_of(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
