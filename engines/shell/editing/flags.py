"""Sets or removes one of the training script's flags."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engines.jobs.words import Word
from engines.shell import arguments
from engines.shell.arguments import Group
from engines.shell.editing import outcome, values
from engines.shell.editing import text as texts
from engines.shell.editing.applying import Edit
from engines.shell.editing.outcome import Started, Words
from engines.shell.editing.text import Site
from engines.shell.launches import Launch, Step, program_name
from engines.shell.script import Patch, Script
from engines.shell.shell import Shell
from engines.shell.syntax import Span
from engines.shell.unknowns import UNKNOWN, is_known

_NEIGHBOURS_TRIED = 3
_ENDS_TRIED = 12


def sites(script: Script, shell: Shell, launch: Launch, name: str) -> list[Site]:
    """As a flag, or as a key of a YAML file."""
    spelled = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    found = texts.sites(script, shell, launch, rf"(?<![\w-])--{spelled}(?![\w.-])")
    if any(file.endswith((".yaml", ".yml")) for file in shell.report.texts):
        keys = texts.sites(script, shell, launch, rf"(?<![\w-]){spelled}(?=:)")
        found += [site for site in keys if site.is_yaml]
    return found


def split(group: Group) -> tuple[list[str], list[str]]:
    """Its own values, and the words after them. An unknown word there may hold more flags."""
    own = group.values[: group.capacity]
    own = own[: own.index(UNKNOWN, 1)] if UNKNOWN in own[1:] else own
    return own, group.values[len(own) :]


@dataclass(frozen=True)
class FlagEdit(Edit):
    name: str
    words: tuple[Word, ...] | None  # None removes the flag

    @property
    def key(self) -> str:
        return f"megatron.{self.name}"

    def _is_it(self, group: Group, is_swift: bool) -> bool:
        return self.name == (group.name.replace("_", "-") if is_swift else group.name)

    def _parts(self, group: Group, is_swift: bool) -> tuple[list[str], list[str]]:
        return (group.values, []) if is_swift else split(group)

    def _wanted(self, launch: Started) -> tuple[Word, ...] | None:
        """In ms-swift a switch has a value, and may be on unless it says otherwise."""
        if not launch.is_swift or self.words:
            return self.words
        if self.words == ():
            return ("true",)
        own = [g.values for g in arguments.groups_of(launch.args) if self._is_it(g, True)]
        return ("false",) if own and "".join(own[-1]).lower() in ("true", "false") else None

    def faults(self, launch: Started) -> int:
        wanted, groups = self._wanted(launch), arguments.groups_of(launch.args)
        own = [at for at, group in enumerate(groups) if self._is_it(group, launch.is_swift)]
        if wanted is None:
            return len(own)
        if not own:
            return 2
        parts = [self._parts(group, launch.is_swift) for group in groups[own[-1] :]]
        is_right = values.matches(parts[0][0], wanted)
        return (not is_right) + any(UNKNOWN in after for _, after in parts)

    def may_be_hidden(self, launch: Started) -> bool:
        groups = arguments.groups_of(launch.args)
        return self.words is None and any(UNKNOWN in split(group)[1] for group in groups)

    def rest(self, launch: Started) -> Started:
        kept: list[str] = []
        for group in arguments.groups_of(launch.args):
            is_it = self._is_it(group, launch.is_swift)
            kept += self._parts(group, launch.is_swift)[1] if is_it else group.words
        return launch._replace(args=tuple(kept))

    def why_not(self, launch: Started) -> str:
        if self._wanted(launch) is None:
            return f"--{self.name} is built by code, or is shared with another command"
        return "wherever it is put, the script would change this value or something else"

    def patches(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        started = outcome.started(shell, launch)
        wanted, groups = self._wanted(started), arguments.groups_of(started.args)
        own = [group for group in groups if self._is_it(group, started.is_swift)]
        now = self._parts(own[-1], started.is_swift)[0] if own else None
        if now is not None and not (wanted is not None and values.matches(now, wanted)):
            found = sites(script, shell, launch, self.name)
            yield from values.at_sites(script, shell, found, wanted, len(now))
            yield from self._written_out(launch, wanted)
        if wanted is not None:
            flag = "--" + (self.name.replace("-", "_") if started.is_swift else self.name)
            yield from additions(script, shell, launch, (flag, *wanted))

    def _written_out(self, launch: Launch, wanted: Sequence[Word] | None) -> Iterator[Patch]:
        """In place of the word that brings the flag, the words that it stands for but this flag."""
        for step in reversed(launch.callers) if wanted is None else ():
            spans = step.command.word_spans
            for span, fields in zip(spans, step.fields, strict=False) if step.command.file else ():
                groups = arguments.groups_of(fields)
                kept = [group for group in groups if not self._is_it(group, launch.is_swift)]
                if len(kept) < len(groups) and is_known(*fields):
                    spelled = shlex.join(word for group in kept for word in group.words)
                    yield Patch(step.command.file, span, spelled)


@dataclass(frozen=True)
class ExtraWords(Edit):
    """After all of the script's own."""

    words: tuple[Word, ...]

    @property
    def key(self) -> str:
        return "extra_args"

    def faults(self, launch: Started) -> int:
        return not values.matches(launch.args[-len(self.words) :], self.words)

    def rest(self, launch: Started) -> Started:
        args: Words = launch.args if self.faults(launch) else launch.args[: -len(self.words)]
        return launch._replace(args=args)

    def why_not(self, launch: Started) -> str:
        return "no place in the script adds these words to the end of the launch"

    def patches(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        return additions(script, shell, launch, self.words)


def additions(
    script: Script, shell: Shell, launch: Launch, words: Sequence[Word]
) -> Iterator[Patch]:
    """At the end of the command, beside its last flags, or in the string that holds it."""
    for step in sorted(launch.callers, key=_flags_written)[::-1]:
        command = step.command
        if command.file in script.texts and command.word_spans:
            lines = re.findall(r"\\\n([ \t]*)", command.source)
            form = f" \\\n{lines[-1]}{{}}" if lines else " {}"
            text, at = script.texts[command.file], command.word_spans[-1].end
            yield from values.insertions(command.file, text, at, words, form)
    names = [group.name for group in arguments.groups_of(launch.command.args) if group.name]
    for name in names[: -_NEIGHBOURS_TRIED - 1 : -1]:
        for site in sites(script, shell, launch, name)[:2]:
            yield from _before(site, script.texts[site.file], words)
    for file, span in values.commands_of(
        script, shell, launch, program_name(launch.command.script)
    ):
        text = script.texts[file]
        for at in texts.word_ends(text, span)[: -_ENDS_TRIED - 1 : -1]:
            yield from values.insertions(file, text, at, words, " {}")


def _flags_written(step: Step) -> int:
    """A wrapper that only passes "$@" on may serve other scripts too."""
    return len(re.findall(r"--\w|\$\{?\w", step.command.source))


def _before(site: Site, text: str, words: Sequence[Word]) -> Iterator[Patch]:
    """On a line of its own, if its neighbour has one."""
    at = site.span.start
    indent = text[text.rfind("\n", 0, at) + 1 : at]
    if site.is_yaml:
        name = str(words[0]) if text.startswith("--", at) else str(words[0]).lstrip("-")
        for spelled in values.yaml_spellings(words[1:]):
            yield Patch(site.file, Span(at, at), f"{name}: {spelled}\n{indent}")
        return
    for form in [f"{{}} \\\n{indent}", f"{{}}\n{indent}"] if not indent.strip() else []:
        if form.count("\\") == text[: at - len(indent)].endswith("\\\n"):
            yield from values.insertions(site.file, text, at, words, form)
    yield from values.insertions(site.file, text, at, words, "{} ")
    yield from values.insertions(site.file, text, at - 1, words, "{} ")  # before its quote
