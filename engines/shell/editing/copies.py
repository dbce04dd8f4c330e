"""Makes a script run from copies of its files, while it still sees their own names.

A word that names a file is replaced by the path of a copy, or by the file's text where no copy can
be seen, as in a container. Each copy puts `$0` and `BASH_SOURCE` back as they would have been.
"""

import re
import shlex
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from engines.masking import hide_credentials
from engines.shell import slurm
from engines.shell.editing import outcome
from engines.shell.editing import text as texts
from engines.shell.limits import ScriptError
from engines.shell.script import Course, Patch, Script
from engines.shell.shell import Include, Shell
from engines.shell.syntax import Span

_OWN_SOURCE = re.compile(r"(?<!\\)(\$\{?[#!]?)BASH_SOURCE\b")
_TOKEN = re.compile(r"""(?:\$\([^()]*\)|[^\s;&|()<>"'\\=])+""")
_LONGEST_ARGUMENT = 120_000  # bytes; Linux takes 128 KiB
_MOST_TOKENS = 20
_LAYERS = 3


class _Word(NamedTuple):
    """One that names a file."""

    file: str
    span: Span
    is_inline: bool = False
    layer: int = 0  # which of `texts.layers` brings the replacement through


@dataclass
class Copies:
    script: Script
    folder: Path | None  # None if there is nowhere to keep any, so that all are written in
    is_batch: bool  # sbatch runs a copy of the script, and $0 names that copy
    files: dict[str, str] = field(default_factory=dict)  # the text of each copy, by its path
    missed: list[str] = field(default_factory=list)  # the files that are still read in place
    _words: dict[_Word, list[Include]] = field(default_factory=dict)

    def redirect(self, paths: Collection[str]) -> str:
        """Away from these files and those that name them. Returns the script's own text then."""
        if not paths:
            return self.script.text
        self._find_words(paths)
        text = self._rendered(self.script.file, ())
        if self._words and not self._is_faithful(text):
            self.missed = [*{include.path for each in self._words.values() for include in each}]
            self.files, self._words = {}, {}
            return self.script.text
        return text

    @property
    def moved(self) -> set[str]:
        return {include.path for includes in self._words.values() for include in includes}

    def copy(self, include: Include, text: str) -> str:
        """Returns its path."""
        path = self._path_of(include)
        self.files[path] = _with_prelude(include, text, path)
        return path

    def _path_of(self, include: Include) -> str:
        tag = zlib.crc32(repr((include.path, include.name, include.how)).encode())
        return f"{self.folder}/{tag:08x}/{Path(include.path).name}"

    def _find_words(self, paths: Collection[str]) -> None:
        script, wanted = self.script, set(paths)
        waiting = {
            (include.path, include.name, *(step.command.span for step in include.callers)): (
                include,
                course,
            )
            for course in reversed(script.courses())
            for include in script.read(course).report.includes
            if include.path in script.texts
            and not (self.is_batch and include.name == script.assumptions.name)
        }
        while due := [key for key in waiting if key[0] in wanted]:
            for include, course in map(waiting.pop, due):
                if word := self._word_of(include, course):
                    self._words.setdefault(word, []).append(include)
                    wanted.add(word.file)
                else:
                    self.missed.append(include.path)

    def _word_of(self, include: Include, course: Course) -> _Word | None:
        script, shell = self.script, self.script.read(course)
        is_inline = self.folder is None or bool(include.placement.container)
        own = script.texts[include.path]
        if is_inline and not _can_be_written_in(include, own):
            return None
        for file, span in _candidates(script, shell, include):
            for layer in range(_LAYERS):
                word, trial = (
                    _Word(file, span, is_inline, layer),
                    Copies(script, self.folder, False),
                )
                patch = Patch(
                    file,
                    span,
                    trial._replacement(word, [include], lambda each: script.texts[each.path]),
                )
                patched = script.patched(patch).with_texts(trial.files)
                if _reads_less(script, patched, course, include.path, is_inline):
                    return word
        return None

    def _rendered(self, path: str, within: tuple[str, ...]) -> str:
        def inner(include: Include) -> str:
            is_cycle = include.path in (*within, path)
            return "" if is_cycle else self._rendered(include.path, (*within, path))

        text = self.script.texts[path]
        for word in sorted((word for word in self._words if word.file == path), reverse=True):
            start, end = word.span
            text = text[:start] + self._replacement(word, self._words[word], inner) + text[end:]
        for word in self._words:  # a script that runs itself is known only now
            for include in self._words[word]:
                if include.path == path and not word.is_inline:
                    self.copy(include, text)
        return text

    def _replacement(
        self, word: _Word, includes: list[Include], text_of: Callable[[Include], str]
    ) -> str:
        text = self.script.texts[word.file]
        written, opener = text[slice(*word.span)], texts.context(text, word.span.start).opener

        def spelled(code: str) -> str:
            return texts.escaped(texts.layers(code)[word.layer], opener)

        first, named = includes[0], self._named_by(word, includes[0])
        if word.is_inline and first.how in ("shell", "program"):
            body = shlex.quote(_with_prelude(first, text_of(first), None))
            shell = shebang(text_of(first)) if first.how == "program" else []
            return spelled(f"{shlex.join([*shell, '-c'])} {body} ") + written

        def given(include: Include) -> str:
            if word.is_inline:
                return shlex.quote(_with_prelude(include, text_of(include), None))
            return shlex.quote(self.copy(include, text_of(include)))

        if len(named) == 1:
            return spelled(f"<(printf %s {given(first)})" if word.is_inline else given(first))
        tests = "".join(
            f'if [ "$f" = {shlex.quote(each.name)} ] || [ "$f" -ef {shlex.quote(each.path)} ];'
            f" then printf %s {given(each)}; el"
            for each in (named if word.is_inline else {i.path: i for i in includes}.values())
        )
        if word.is_inline:
            return f'<(f={written}; {tests}se cat "$f"; fi)'
        return f'"$(f={written}; {tests}se printf %s "$f"; fi)"'

    def _named_by(self, word: _Word, include: Include) -> list[Include]:
        """Several in a loop, or after a branch that may go the other way."""
        command = include.callers[-1].command if include.callers else None
        if command is None or command.file != word.file or word.span not in command.word_spans:
            return [include]
        named = {
            other.path: other
            for course in self.script.courses()
            for other in self.script.read(course).report.includes
            if other.callers
            and (own := other.callers[-1].command).file == command.file
            and own.span == command.span
            and other.how == include.how
            and other.path in self.script.texts
        }
        return [*named.values()]

    def _is_faithful(self, text: str) -> bool:
        # Emptied, so that a file which is still read in place shows.
        emptied = dict.fromkeys(self.moved - {*self.missed}, "")
        made = self.script.with_texts({**emptied, **self.files, self.script.file: text})
        return all(is_alike(self.script, made, course) for course in self.script.courses())


def is_alike(script: Script, other: Script, course: Course) -> bool:
    """In their launches, and in the other programs that they run."""
    try:
        return outcome.of(other.read(course))[:3] == outcome.of(script.read(course))[:3]
    except ScriptError:
        return False


def _reads_less(
    script: Script, patched: Script, course: Course, path: str, is_inline: bool
) -> bool:
    if not is_alike(script, patched, course):
        return False
    before, after = (outcome.of(each.read(course)).includes for each in (script, patched))
    return after.count(path) < before.count(path) and (is_inline or {*before} - {path} <= {*after})


def _candidates(script: Script, shell: Shell, include: Include) -> Iterator[tuple[str, Span]]:
    """The word itself where the parser knows it, and else any that may be it inside a string."""
    steps = [step for step in reversed(include.callers) if step.command.file in script.texts]
    for command, fields in steps:
        for span, own in zip(command.word_spans, fields, strict=False):
            if len(own) == 1 and shell.assuming(own[0]) == include.name:
                yield command.file, span
        if include.how == "data":
            yield from ((command.file, r.span) for r in command.redirects if r.operator == "<")
    name = Path(include.path).name
    places = [(step.command.file, step.command.span) for step in steps[:1]]
    places += [(file, Span(0, len(text))) for file, text in script.texts.items() if name in text]
    for number, (file, span) in enumerate(places):
        is_the_command = number < len(steps[:1])
        tokens = [
            Span(*token.span())
            for token in _TOKEN.finditer(script.texts[file], *span)
            if token[0].endswith(name) or (is_the_command and "$" in token[0])
        ]
        yield from ((file, token) for token in tokens[:_MOST_TOKENS])


def _can_be_written_in(include: Include, text: str) -> bool:
    """The text of `bash -c` is an argument, which everyone on the node can read."""
    is_an_argument = include.how in ("shell", "program")
    is_safe = len(text.encode()) < _LONGEST_ARGUMENT and hide_credentials(text) == text
    return is_safe or not is_an_argument


def shebang(text: str) -> list[str]:
    """The interpreter and its option, as the kernel reads them."""
    line = text.partition("\n")[0]
    return line[2:].strip().split(maxsplit=1) if line[2:].strip() and line[:2] == "#!" else ["bash"]


def _with_prelude(include: Include, text: str, copy: str | None) -> str:
    if include.how in ("sbatch", "data"):
        return text
    text = with_own_source(text, (include.name, *include.sourcing))
    if include.how == "source" or copy is None:
        return text
    # Before bash 5 only `-c` can set $0. Its text would show in `ps`, so that reads the copy.
    name, again = (
        shlex.quote(include.name),
        shlex.quote(f'eval "$(cat {shlex.quote(copy)}; echo; echo exit)"'),
    )
    return before_first_command(
        text, f'[ "$0" = {name} ] || exec "${{BASH:-sh}}" "-c$-" {again} {name} "$@"; '
    )


def with_own_source(text: str, names: tuple[str, ...]) -> str:
    """Bash lets nothing assign BASH_SOURCE, so another array takes its place."""
    variable = f"moetui_source_{zlib.crc32(repr(names).encode()):08x}"

    def renamed(match: re.Match[str]) -> str:
        is_anothers = texts.context(text, match.start()).opener in ("<<'", "#")
        return match[0] if is_anothers else match[1] + variable

    changed = _OWN_SOURCE.sub(renamed, text)
    if changed == text:
        return text
    return before_first_command(changed, f"{variable}=({shlex.join(names)}); ")


def before_first_command(text: str, code: str) -> str:
    """Below the directives. Without a line break of its own, every line keeps its number."""
    at = slurm.end_of_header(text)
    return text[:at] + "\n" * (text[at - 1 : at] not in ("", "\n")) + code + text[at:]
