"""Sets or removes a variable of the training script's environment."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from engines.jobs.words import Expand, Word
from engines.shell.editing import text as texts
from engines.shell.editing import values
from engines.shell.editing.applying import Edit
from engines.shell.editing.outcome import Started
from engines.shell.editing.text import Site
from engines.shell.launches import Launch, program_name
from engines.shell.script import Patch, Script
from engines.shell.shell import Shell
from engines.shell.state import Options
from engines.shell.syntax import Span

_PASSING_OPTIONS = ("-e", "-x", "--env")
_RAY_RUNTIME = "runtime-env-json"
_DEEPSPEED_FORWARDS = ("NCCL", "PYTHON", "MV2", "UCX")
_STARTS_TRIED = 40


def sites(script: Script, shell: Shell, launch: Launch, name: str) -> list[Site]:
    found = texts.sites(script, shell, launch, rf"(?<![\w${{:-]){name}(?==|:[ \t])")
    return [s for s in found if s.is_yaml or script.texts[s.file][s.span.end] == "="]


@dataclass(frozen=True)
class VariableEdit(Edit):
    name: str
    word: Word | None  # None removes the variable

    @property
    def key(self) -> str:
        return f"env.{self.name}"

    def faults(self, launch: Started) -> int:
        if self.word is None or self.name not in launch.env:
            return (self.name in launch.env) != (self.word is not None)
        return not values.matches([launch.env[self.name]], [self.word])

    def rest(self, launch: Started) -> Started:
        def is_apart(word: str | None) -> bool:
            return word not in _PASSING_OPTIONS and self.name not in (word or "")

        return launch._replace(
            env={name: text for name, text in launch.env.items() if name != self.name},
            wrapper=tuple(
                word for word in launch.wrapper if is_apart(word) and "env_vars" not in word
            ),
            options={
                program: {
                    n: text for n, text in table.items() if is_apart(text) and n != _RAY_RUNTIME
                }
                for program, table in launch.options.items()
            },
        )

    def why_not(self, launch: Started) -> str:
        if "ray" in launch.options:
            return f"Ray's workers get only the env_vars of --{_RAY_RUNTIME}"
        if self._stays_on_the_first_node(launch.options.get("deepspeed")):
            return "DeepSpeed hands other nodes only the variables in .deepspeed_env"
        return "no place in the script changes it for the training script alone"

    def _stays_on_the_first_node(self, deepspeed: Options | None) -> bool:
        if deepspeed is None or self.name.startswith(_DEEPSPEED_FORWARDS):
            return False
        return (deepspeed.get("num-nodes") or "2" * ("hostfile" in deepspeed) or "1") != "1"

    def patches(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        launchers = {launcher.name: launcher.options for launcher in launch.placement.launchers}
        if "ray" in launchers:
            yield from self._in_json(script, shell, launch)
            return
        found = sites(script, shell, launch, self.name)
        if self.word is None:
            yield from self._unset(script, shell, found)
        if self.name in launch.env:
            words = None if self.word is None else [self.word]
            yield from values.at_sites(script, shell, found, words, 1)
        if not self._stays_on_the_first_node(launchers.get("deepspeed")):
            yield from self._before_the_launcher(script, shell, launch)

    def _unset(self, script: Script, shell: Shell, found: list[Site]) -> Iterator[Patch]:
        """Rather than leave it to the caller's environment."""
        for site in found:
            text, start = script.texts[site.file], site.span.start
            command = shell.report.steps[site.step].command if site.step >= 0 else None
            if command and len(command.words) == 2 and command.source.startswith("export"):
                yield Patch(site.file, command.span, f"unset {self.name}")
            for option in _PASSING_OPTIONS:
                if text.endswith(f"{option} ", 0, start):
                    first = start - len(option) - 1
                    for end in texts.value_ends(text, first, site.span.end + 1, 1):
                        yield from texts.removals(site.file, text, Span(first, end))

    def _before_the_launcher(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        """The innermost place first where MPI or a container would not pass a variable on."""
        placement, command = launch.placement, launch.command
        is_direct = not (placement.launchers or placement.container or placement.remote)
        program = program_name(command.python[0] or command.script)
        for file, span in values.commands_of(script, shell, launch, program):
            text = script.texts[file]
            starts = texts.word_starts(text, span)
            named = [at for at in starts if text[at : span.end].split()[0].endswith(program)]
            near = starts[:_STARTS_TRIED]
            if self.word is not None and is_direct:
                yield from self._assignments(file, text, span.start, "")
            for at in dict.fromkeys([*named, *(near if is_direct else reversed(near))]):
                if self.word is None:
                    yield Patch(file, Span(at, at), f"env -u {self.name} ")
                else:
                    yield from self._assignments(file, text, at, "env ")

    def _assignments(self, file: str, text: str, at: int, program: str) -> Iterator[Patch]:
        assert self.word is not None
        opener = texts.context(text, at).opener
        for spelled in texts.spellings([self.word], opener, f"{program}{self.name}="):
            yield Patch(file, Span(at, at), f"{spelled} ")

    def _in_json(self, script: Script, shell: Shell, launch: Launch) -> Iterator[Patch]:
        if isinstance(self.word, Expand):
            return
        entry = f"{json.dumps(self.name)}: {json.dumps(self.word)}"
        written = rf'\\?"{self.name}\\?"\s*:\s*\\?".*?"'
        if self.word is None:
            patterns, form = [rf"{written}\s*,\s*", rf",?\s*{written}"], ""
        else:
            patterns, form = [written], entry
        for pattern in patterns:
            for site in texts.sites(script, shell, launch, pattern):
                opener = texts.context(script.texts[site.file], site.span.start).opener
                yield Patch(site.file, site.span, texts.escaped(form, opener))
        for site in texts.sites(script, shell, launch, r'env_vars\\?"\s*:\s*\{\s*') if form else ():
            text, at = script.texts[site.file], site.span.end
            for added in (f"{entry}, ", entry):
                opener = texts.context(text, at).opener
                yield Patch(site.file, Span(at, at), texts.escaped(added, opener))


def with_answers(script: Script) -> Script:
    """An answer takes the place of its program, so that what was checked is what runs."""
    for name in [*script.read().report.answered]:
        step = script.read().report.answered.get(name)
        if step and (written := values.last_assignment(script, [step], name)):
            answer = script.assumptions.answers[name]
            is_array = written.text.startswith("(")
            spelled = f"({shlex.join(answer.split())})" if is_array else shlex.quote(answer)
            script = script.patched(written._replace(text=spelled))
    return script
