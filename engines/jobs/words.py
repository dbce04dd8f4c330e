"""Words of a shell command, quoted so that users' text stays text."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Expand:
    """Text in which the job's shell fills in variables, and never runs commands."""

    template: str


Word = str | Expand
Options = Mapping[str, tuple[Word, ...]]  # long options without their dashes, and their values

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(
    rf"\$(?:\$|(?P<bare>{_NAME})"
    rf"|\{{(?P<braced>{_NAME})(?:(?P<test>:?[-+])(?P<other>(?:[^{{}}]|\{{[^{{}}]*\}})*))?\}})"
)
_KEYWORDS = re.compile(
    r"case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
)
# Bash refuses to assign these, or evaluates what is assigned.
_BASH_OWN = re.compile(
    r"BASH(OPTS|PID|_VERSINFO)|E?UID|HISTCMD|LINENO|OPTIND|PPID|S?RANDOM|SECONDS|SHELLOPTS"
)


def is_variable_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name)) and not _BASH_OWN.fullmatch(name)


def variables_in(word: Word) -> list[str]:
    """The names that the job's shell will look up."""
    names: list[str] = []
    for match in _REFERENCE.finditer(word.template if isinstance(word, Expand) else ""):
        names += filter(None, [match["bare"] or match["braced"]])
        names += variables_in(Expand(match["other"] or ""))
    return names


def option_words(options: Options) -> list[Word]:
    return [word for name, values in options.items() for word in (f"--{name}", *values)]


def quote(word: Word) -> str:
    return shlex.quote(word) if isinstance(word, str) else _quote_template(word.template)


def quote_program(word: Word) -> str:
    """Quote the first word of a command, which bash might take for an assignment or keyword."""
    quoted = quote(word)
    if quoted == word and ("=" in quoted or "%" in quoted or _KEYWORDS.fullmatch(quoted)):
        return f"'{quoted}'"
    return quoted


def _quote_template(template: str) -> str:
    """`$NAME`, `${NAME}`, `${NAME:-other}` and `${NAME:+other}` expand; `$$` is a dollar."""
    parts, done = [], 0
    for match in _REFERENCE.finditer(template):
        parts.append(_escape(template[done : match.start()]))
        name = match["bare"] or match["braced"]
        if name is None:
            parts.append(r"\$")
        elif match["test"]:
            # Within braces, bash parses `<(` as the start of a command even between quotes.
            other = re.sub(r"(?<=[<>])\(", '""(', _quote_template(match["other"]))
            parts.append(f"${{{name}{match['test']}{other}}}")
        else:
            parts.append(f"${{{name}}}")
        done = match.end()
    return '"' + "".join(parts) + _escape(template[done:]) + '"'


def _escape(text: str) -> str:
    return re.sub(r'([\\"$`])', r"\\\1", text)
