"""Leaves a secret in the file that the script read it from, and has the job read it there."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from engines.jobs.words import Expand, is_variable_name
from engines.masking import SHORTEST_SECRET, hide_credentials, is_secret, named_secrets
from engines.shell import files
from engines.shell.shell import Shell
from engines.shell.unknowns import is_known
from profiles.document.values import Key, Value, Values, as_text
from profiles.importing.results import Imported

_SETUP = ("launch", "setup")
# The job's shell fills in no variable in these.
_ONLY_TEXT = (_SETUP, ("launch", "cwd"), ("launch", "slurm"), ("kind",))
_A_SETTING = re.compile(r"\d{0,3}|true|false|yes|no|on|off|none", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""\s*(?:export\s+)?(?P<name>[A-Za-z_]\w*)="""
    r"""(?:'(?P<single>[^']*)'|"(?P<double>[^"$`\\]*)"|(?P<bare>[^\s$`;&|<>()'"\\]*))"""
    r"""(?:\s+#.*)?\s*"""
)


class _Secret(NamedTuple):
    variable: str
    path: str
    line: str  # of set-up, which sets the variable; empty if only the job's environment can


def left_in_place(launch: Imported, shell: Shell) -> Imported:
    """Notes what became of each secret that the profile would have held."""
    own_path, own_text = next(iter(shell.report.texts.items()))
    others = [path for path in shell.report.inputs if path != own_path]
    texts = {path: text for path in others if (text := files.text_of(shell, path))}
    values, lines = launch.values, dict[str, None]()
    taken = {key[1]: as_text(value) for key, value in values.items() if key[0] == "env"}
    names: dict[str, str] = {}
    for name, text in _candidates(values, shell, texts):
        if is_known(text) and not _A_SETTING.fullmatch(text):
            names.setdefault(text, name)
    kept: list[str] = []
    # The longest first, since one may hold another.
    for text in sorted(names, key=len, reverse=True):
        variable = _free_variable(names[text], text, taken)
        secret = _source_of(text, variable, texts, own_text)
        # A short or common word may be part of other values by chance.
        is_rare = len(text) >= SHORTEST_SECRET and text not in own_text
        changed = _referring(values, text, secret.variable if secret else variable, is_rare)
        if changed == values:
            continue
        if secret is None:
            kept.append(text)
            continue
        values, taken[secret.variable] = changed, text
        how = "which the job reads it from"
        if secret.line:
            lines[secret.line] = None
        else:
            how = f"so the job takes ${secret.variable} from its environment"
        where = files.label(shell, secret.path)
        shell.note(f"the secret {names[text]}: it stays in {where}, {how}", launch.where)
    for text in kept:  # unless it was made of others, which have been taken out
        if _referring(values, text, "_", is_rare=True) != values:
            shell.note(held(names[text]), launch.where)
    if lines:
        earlier = values.get(_SETUP)
        values = values | {_SETUP: [*(earlier if isinstance(earlier, list) else ()), *lines]}
    return replace(launch, values=values)


def held(name: str) -> str:
    return f"no other file has the secret {name}, so the profile holds it"


def _candidates(values: Values, shell: Shell, texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Names and values, of which the first name for a value is the best."""
    variables = [(key[1], value) for key, value in values.items() if key[0] == "env"]
    variables += [(name, v.text or "") for name, v in shell.state.scopes[0].items()]
    variables += [(key[-1], value) for key, value in values.items()]
    words = [(name, value) for name, value in variables if isinstance(value, str)]
    yield from ((name, text) for name, text in words if is_secret(name))
    for value in values.values():
        for item in value if isinstance(value, list) else ():
            yield from named_secrets(as_text(item))
        yield from named_secrets(as_text(value))
    for path, text in texts.items():
        # The name of a file may say what the name of its variable does not.
        is_for_secrets = is_secret(Path(path).name)
        found = [*filter(None, map(_assigned, text.splitlines()))]
        if not found and len(text.split()) == 1:
            named = (name for name, word in words if word == text.strip())
            found = [(next(named, Path(path).name), text.strip())]
        for name, word in found:
            is_opaque = len(word) >= SHORTEST_SECRET and word[0] not in "/." and not word.isdigit()
            if is_secret(name) or hide_credentials(word) != word or (is_for_secrets and is_opaque):
                yield name, word


def _assigned(line: str) -> tuple[str, str] | None:
    """Only if the line does nothing else."""
    match = _ASSIGNMENT.fullmatch(line)
    return match and (match["name"], match["single"] or match["double"] or match["bare"] or "")


def _free_variable(name: str, text: str, taken: dict[str, str]) -> str:
    variable = name if is_variable_name(name) else re.sub(r"[^A-Z0-9]", "_", name.upper())
    variable = variable if is_variable_name(variable) else f"SECRET_{variable}"
    while taken.get(variable, text) != text:
        variable += "_"
    return variable


def _source_of(text: str, variable: str, texts: dict[str, str], own_text: str) -> _Secret | None:
    for path, content in texts.items():
        file = shlex.quote(path)
        if content.rstrip("\n") == text:
            return _Secret(variable, path, f"{variable}=$(cat {file})")
        if "".join(content.split()) == text:
            return _Secret(variable, path, f"{variable}=$(tr -d '[:space:]' < {file})")
        lines = [line for line in content.splitlines() if line.strip()[:1] not in ("", "#")]
        assigned = [*map(_assigned, lines)]
        names = [each[0] for each in assigned if each and each[1] == text]
        if not names:
            continue
        name = variable if variable in names else names[0]
        if all(assigned):
            return _Secret(name, path, f"source {file}")
        # The rest of the file may do anything, even launch.
        start = f"^[ \t]*(export +)?{name}="
        if len(re.findall(start, content, re.MULTILINE)) == 1:
            found = f"grep -E '^[[:blank:]]*(export +)?{name}=' {file}"
            return _Secret(name, path, f'assignment=$({found}); eval "$assignment"')
    holders = (path for path, content in texts.items() if text in content and text not in own_text)
    return next((_Secret(variable, path, "") for path in holders), None)


def _referring(values: Values, text: str, variable: str, is_rare: bool) -> Values:
    """With the variable in place of the text."""

    def changed(key: Key, value: Value) -> Value:
        if isinstance(value, list):
            names = [key[-1], *(as_text(item).lstrip("-") for item in value)]
            return [changed((name,), item) for name, item in zip(names, value, strict=False)]
        if isinstance(value, bool | dict) or not (is_rare or is_secret(key[-1])):
            return value
        template = value.template if isinstance(value, Expand) else value.replace("$", "$$")
        escaped = re.escape(text.replace("$", "$$"))
        # The references that are already there stay whole.
        pattern = rf"({escaped})|\$\$|\$\{{\w+" if is_rare else rf"\A({escaped})\Z"
        new = re.sub(pattern, lambda match: f"${{{variable}}}" if match[1] else match[0], template)
        return value if new == template else Expand(new)

    return {
        key: value if key[:2] in _ONLY_TEXT else changed(key, value)
        for key, value in values.items()
    }
