"""Sets or removes an option of sbatch, srun, torchrun or another launcher."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from engines.jobs.slurm import batch_script as batch
from engines.jobs.words import Word
from engines.shell import slurm
from engines.shell.editing import text as texts
from engines.shell.editing import values
from engines.shell.editing.applying import Edit
from engines.shell.editing.outcome import Started
from engines.shell.editing.text import Site
from engines.shell.launches import Launch
from engines.shell.script import Patch, Script
from engines.shell.shell import Shell
from engines.shell.syntax import Span

_OF_SLURM = ("sbatch", "srun")
_NAMES = {"torchrun": r"torchrun|torch\.distributed\.(?:run|launch)"}


def sites(script: Script, shell: Shell, launch: Launch, program: str, name: str) -> list[Site]:
    if program in _OF_SLURM:
        forms = [re.escape(form) + r"(?![a-z-])" for form in slurm.spellings(name)]
    else:
        forms = ["--?" + "[-_]".join(map(re.escape, name.split("-"))) + r"(?![\w-])"]
    return texts.sites(script, shell, launch, rf"(?<![\w-])(?:{'|'.join(forms)})")


@dataclass(frozen=True)
class OptionEdit(Edit):
    """Of a command in the script. `with_directive` is for the script's own `#SBATCH` lines."""

    program: str
    name: str
    words: tuple[Word, ...] | None  # None removes the option

    @property
    def key(self) -> str:
        return f"launch.{'slurm' if self.program == 'sbatch' else self.program}.{self.name}"

    def faults(self, launch: Started) -> int:
        options = launch.options.get(self.program, {})
        if self.words is None or self.name not in options:
            return (self.name in options) != (self.words is not None)
        text = options[self.name]
        return not values.matches([] if text is None else [text], self.words)

    def rest(self, launch: Started) -> Started:
        table = {n: t for n, t in launch.options.get(self.program, {}).items() if n != self.name}
        if self.program not in _OF_SLURM:
            return launch._replace(options={**launch.options, self.program: table}, wrapper=())
        # What the script works out from Slurm's variables follows, as it would by hand.
        flags = tuple(word for word in launch.args if word.startswith("--") and "=" not in word)
        return Started(launch.program, flags, {}, (), {self.program: table}, (), launch.is_swift)

    def why_not(self, launch: Started) -> str:
        if self.program not in launch.options:
            return f"the launch does not go through {self.program}"
        return f"no place in the script gives {self.program} this option and changes nothing else"

    def patches(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        found = sites(script, shell, launch, self.program, self.name)
        for count in (1, 0):
            yield from values.at_sites(script, shell, found, self.words, count)
        for site in found if self.words else ():  # as in -N2
            text = script.texts[site.file]
            if digits := re.compile(r"\d+").match(text, site.span.end):
                yield Patch(site.file, Span(*digits.span()), str((self.words or "")[0]))
        if self.words is None:
            return
        names = rf"(?<![\w.-])(?:{_NAMES.get(self.program, self.program)})(?=\s)"
        for site in texts.sites(script, shell, launch, names):
            text, at = script.texts[site.file], site.span.end
            opener, option = texts.context(text, at).opener, f" --{self.name}"
            for spelled in texts.spellings(self.words, opener, option + "=" * bool(self.words)):
                yield Patch(site.file, Span(at, at), spelled)


def with_directive(text: str, name: str, words: tuple[Word, ...] | None) -> str:
    """Raises UserError for a value that an `#SBATCH` line cannot hold."""
    line = "" if words is None else batch.directive(name, words)
    spans = [*dict.fromkeys(span for each, _, span in slurm.directives(text) if each == name)]
    if line and spans:
        start, end = spans[-1]
        return text[:start] + line.removeprefix("#SBATCH ") + text[end:]
    if line:
        ends = [span.end for *_, span in slurm.directives(text)] or [0] * text.startswith("#!")
        at = text.find("\n", ends[-1]) + 1 or len(text) if ends else 0
        return (
            text[:at] + "\n" * (0 < at == len(text) and text[-1] != "\n") + f"{line}\n{text[at:]}"
        )
    for start, end in reversed(spans):
        first, rest = (
            text.rfind("\n", 0, start) + 1,
            re.compile(r"[ \t]*(?:#.*)?\n").match(text, end),
        )
        if rest and text[first:start].strip() == "#SBATCH":
            text = text[:first] + text[rest.end() :]
        else:
            text = text[:start].rstrip(" \t") + text[end:]
    return text
