"""Patches that replace, remove or add a name and its value, wherever they are written."""

import json
import re
from collections.abc import Iterator, Sequence

from engines.jobs.words import Expand, Word
from engines.shell.editing import text as texts
from engines.shell.editing.text import Site
from engines.shell.launches import Launch, Step
from engines.shell.script import Patch, Script
from engines.shell.shell import Shell
from engines.shell.syntax import Span

_SEPARATOR = re.compile(r"""=|\\?["']?(?:[ \t]|\\\n)+""")
_REFERENCE = re.compile(r'"?\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})"?(?![^\s"\\)])')
_MOST_SITES = 12


def matches(found: Sequence[str], wanted: Sequence[Word]) -> bool:
    """A variable in a wanted word may have been filled in."""

    def is_same(text: str, word: Word) -> bool:
        if not isinstance(word, Expand):
            return text == word
        pieces = re.split(r"\$\w+|\$\{(?:[^{}]|\{[^{}]*\})*\}", word.template.replace("$$", "\1"))
        literal = (re.escape(piece.replace("\1", "$")) for piece in pieces)
        return bool(re.fullmatch(r"""(?:[^$"']|\$\{\w+\})*""".join(literal), text))

    return len(found) == len(wanted) and all(map(is_same, found, wanted))


def at_sites(
    script: Script, shell: Shell, found: list[Site], words: Sequence[Word] | None, count: int
) -> Iterator[Patch]:
    """With these words as the value, or with None without the name too. It has `count` now."""
    for site in found[:_MOST_SITES]:
        text = script.texts[site.file]
        if site.is_yaml:
            yield from _in_yaml(site, text, words)
            continue
        if words and (assigned := sole_assignment(script, shell, site)):
            yield from (assigned._replace(text=each) for each in texts.spellings(words, ""))
        yield from _in_shell(site, text, words, count)


def _in_yaml(site: Site, text: str, words: Sequence[Word] | None) -> Iterator[Patch]:
    if not (
        value := re.compile(r"""["']?:[ \t]*(.*?)(?=[ \t]+#|$)""", re.M).match(text, site.span.end)
    ):
        return
    if words is None:
        start = text.rfind("\n", 0, site.span.start) + 1
        yield from texts.removals(site.file, text, Span(start, value.end()))
        return
    for spelled in yaml_spellings(words):
        yield Patch(site.file, Span(*value.span(1)), spelled)


def yaml_spellings(words: Sequence[Word]) -> list[str]:
    spelled = texts.spellings(words, "") if words else ["true"]
    return [
        each if re.fullmatch(r"[\w./+-][\w./+, -]*", each) else json.dumps(each) for each in spelled
    ]


def _in_shell(site: Site, text: str, words: Sequence[Word] | None, count: int) -> Iterator[Patch]:
    start, end = site.span
    name, separator = text[start:end], _SEPARATOR.match(text, end)
    value = separator.end() if separator and count else end
    # The name may be a word of its own in quotes, and then the patch takes those in too.
    quote = re.search(r"""\\?["']\Z""", text[max(0, start - 2) : start])
    for first in (start, start - len(quote[0])) if quote else (start,):
        closed = end + len(text[first:start]) * text.startswith(text[first:start], end)
        ends = texts.value_ends(text, first, value, count) if count else [closed]
        is_empty = count and text[value : value + 1] in " \t\n" and text[end:value] == "="
        for last in [value] * bool(is_empty) + ends:
            if words is None:
                yield from texts.removals(site.file, text, Span(first, last))
                continue
            between = text[end:value] if re.fullmatch(r"=|[ \t]+", text[end:value]) else " "
            opener = texts.context(text, first).opener
            for joint in dict.fromkeys([between, " "] if words else [""]):
                for spelled in texts.spellings(words, opener, name + joint):
                    yield Patch(site.file, Span(first, last), spelled)


def variable_at(text: str, site: Site) -> str | None:
    """The variable that is the whole of the value."""
    separator = _SEPARATOR.match(text, site.span.end)
    reference = _REFERENCE.match(text, separator.end()) if separator else None
    return reference[1] or reference[2] if reference else None


def sole_assignment(script: Script, shell: Shell, site: Site) -> Patch | None:
    """Of a variable that serves only to give this value, where its author would change it."""
    if not (name := variable_at(script.texts[site.file], site)):
        return None
    uses = re.compile(rf"(?<![\w-]){name}\b(?!=)")
    if sum(len(uses.findall(text)) for text in script.texts.values()) != 1:
        return None
    return last_assignment(script, shell.report.steps[: site.step + 1], name)


def last_assignment(script: Script, steps: Sequence[Step], name: str) -> Patch | None:
    """Its value as it is written."""
    for step in reversed(steps):
        command = step.command
        if f"{name}=" in command.source and (text := script.texts.get(command.file)):
            for start, end in reversed([*command.assignment_spans, *command.word_spans]):
                if text.startswith(f"{name}=", start):
                    span = Span(start + len(name) + 1, end)
                    return Patch(command.file, span, text[span.start : end])
    return None


def commands_of(script: Script, shell: Shell, launch: Launch, word: str) -> list[tuple[str, Span]]:
    """Those that lead to the launch, from the innermost, and then the lines that hold this word."""
    steps = [step.command for step in reversed(launch.callers)]
    found = [(each.file, each.span) for each in steps if each.file in script.texts]
    for site in texts.sites(script, shell, launch, re.escape(word))[:3] if word.strip() else ():
        text = script.texts[site.file]
        if site.step >= 0:
            found.append((site.file, shell.report.steps[site.step].command.span))
        elif line := re.compile(r"(?:\\\n|.)*").match(
            text, text.rfind("\n", 0, site.span.start) + 1
        ):
            found.append((site.file, Span(*line.span())))
    return [*dict.fromkeys(found)]


def insertions(file: str, text: str, at: int, words: Sequence[Word], form: str) -> Iterator[Patch]:
    """`form` has `{}` for the words."""
    for spelled in texts.spellings(words, texts.context(text, at).opener):
        yield Patch(file, Span(at, at), form.replace("{}", spelled))
