"""Word expansion: substitutions, then splitting, then file names."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from engines.shell import files, variables
from engines.shell.expanding import arithmetic, braces, patterns
from engines.shell.expanding.parameters import Operand, Parameters
from engines.shell.shell import Shell
from engines.shell.syntax import Arithmetic, Literal, Parameter, Part, Quoted, Substitution, Word
from engines.shell.unknowns import is_known

_WILDCARD = re.compile(r"[*?]|\[.{1,99}\]")


class Piece(NamedTuple):
    text: str
    is_quoted: bool = False
    splits: bool = False


_BREAK = Piece(" ")  # between the words of "$@"


def fields(shell: Shell, words: Iterable[Word]) -> list[str]:
    return [field for own in fields_of_each(shell, words) for field in own]


def fields_of_each(shell: Shell, words: Iterable[Word]) -> list[list[str]]:
    result: list[str] = []
    ends = [0]
    for word in words:
        for alternative in braces.expand(word, shell.budget):
            for field in _split(shell, _pieces(shell, _with_home(shell, alternative))):
                if not _vanishes(shell, field, result):
                    result += _file_names(shell, field)
            shell.budget.allow_words(len(result))
        ends.append(len(result))
    shell.budget.spend(len(result) / 10)
    return [result[start:end] for start, end in pairwise(ends)]


def text(shell: Shell, word: Word, *, is_assigned: bool = False) -> str:
    pieces = _pieces(shell, _with_home(shell, word, is_assigned=is_assigned))
    return "".join(piece.text for piece in pieces)


def pattern(shell: Shell, word: Word) -> str:
    return _as_pattern(_pieces(shell, word))


def calculate(shell: Shell, expression: Word, source: str) -> str:
    written = "".join(piece.text for piece in _pieces(shell, expression))
    return shell.asking(str(arithmetic.evaluate(shell, written)), source)


def separators(shell: Shell) -> str:
    ifs = shell.state.variable("IFS").text
    return ifs if ifs is not None and is_known(ifs) else " \t\n"


def separator(ifs: str) -> re.Pattern[str]:
    """Its group holds a separator other than white space, which ends even an empty field."""
    soft = "".join(c for c in ifs if c in " \t\n")
    hard = "".join(c for c in ifs if c not in soft)
    blank, other = (f"[{re.escape(chars)}]" if chars else "(?!)" for chars in (soft, hard))
    return re.compile(f"(?:{blank})*+({other})(?:{blank})*|(?:{blank})+")


def _with_home(shell: Shell, word: Word, *, is_assigned: bool = False) -> Word:
    parts: list[Part] = []
    for index, part in enumerate(word):
        if not isinstance(part, Literal) or part.quoted or "~" not in part.text:
            parts.append(part)
            continue
        starts = ["^"] * (index == 0) + ["(?<=:)"] * is_assigned or ["(?!)"]
        ends = ["/"] + [":"] * is_assigned + ["$"] * (index == len(word) - 1)
        first, *others = re.split(f"(?:{'|'.join(starts)})~(?={'|'.join(ends)})", part.text)
        home = Literal(variables.get(shell, "HOME").text or "", quoted=True)
        parts += [Literal(first), *(each for other in others for each in (home, Literal(other)))]
    return tuple(parts)


def _pieces(shell: Shell, word: Word, *, quoted: bool = False) -> list[Piece]:
    pieces: list[Piece] = []
    length = 0
    for index, part in enumerate(word):
        if isinstance(part, Literal):
            pieces.append(Piece(part.text, quoted or part.quoted))
            continue
        if isinstance(part, Quoted):
            new = _pieces(shell, part.parts, quoted=True) if part.parts else [Piece("", True)]
        elif isinstance(part, Parameter):
            following = word[index + 1] if index + 1 < len(word) else None
            starts_a_path = isinstance(following, Literal) and following.text.startswith("/")
            new = _parameter(shell, part, quoted, starts_a_path)
        elif isinstance(part, Arithmetic):
            new = [Piece(calculate(shell, part.expression, part.source), quoted, not quoted)]
        else:
            new = [Piece(_substitute(shell, part), quoted, not quoted)]
        pieces += new
        added = sum(len(piece.text) for piece in new)
        shell.budget.spend(0.2 + len(new) / 40)
        if added > 100:
            shell.budget.allow_length(length + added)
        length += added
    return pieces


def _parameter(shell: Shell, part: Parameter, quoted: bool, starts_a_path: bool) -> list[Piece]:
    expander = Parameters(shell, lambda w: text(shell, w), lambda w: pattern(shell, w))
    if quoted and expander.is_left_to_the_job(part):
        return [Piece(expander.reference(part), True)]
    value = expander.expand(part, starts_a_path=starts_a_path)
    if isinstance(value, str):
        return [Piece(value, quoted, not quoted)]
    if isinstance(value, Operand):
        with shell.budget.deeper():
            pieces = _pieces(shell, _with_home(shell, value.word), quoted=quoted)
        loose = [p if p.is_quoted or p is _BREAK else p._replace(splits=True) for p in pieces]
        return loose or [Piece("", quoted)]
    if value.is_joined and quoted:
        return [Piece(separators(shell)[:1].join(value.texts), True)]
    return [piece for each in value.texts for piece in (_BREAK, Piece(each, quoted, not quoted))][
        1:
    ]


def _substitute(shell: Shell, part: Substitution) -> str:
    where, source = shell.where, shell.source
    inner = shell.copy_of_state()
    inner.stdout, inner.options = "", inner.options - {"errexit"}
    if not part.source.startswith(">"):
        inner.sinks = [], inner.sinks[1]
    shell.substituting += 1
    with shell.capturing() as output:
        shell.state.status = shell.apart(lambda: shell.run(part.body), inner)
    shell.substituting -= 1
    shell.budget.where, shell.source = where, source
    if not part.as_file:
        return shell.asking(output[0].rstrip("\n"), part.source)
    name = f"/dev/fd/{len(shell.state.files)}"
    files.store(shell, name, shell.asking(output[0], part.source))
    return name


def _split(shell: Shell, pieces: list[Piece]) -> list[list[Piece]]:
    done: list[list[Piece]] = []
    current: list[Piece] = []
    between = separator(separators(shell)) if any(piece.splits for piece in pieces) else None
    for piece in pieces:
        if piece is _BREAK:
            done += [current] if current else []
            current = []
        elif between and piece.splits:
            for index, chunk in enumerate(between.split(piece.text)):
                if index % 2 == 0:
                    current += [Piece(chunk)] if chunk else []
                elif current or chunk:
                    done.append(current)
                    current = []
        elif piece.text or piece.is_quoted:
            current.append(piece)
    return [*done, current] if current else done


def _vanishes(shell: Shell, field: list[Piece], before: list[str]) -> bool:
    """An argument that was not given leaves no word, unless an option may be waiting for it."""
    unknown = (
        shell.unknowns.whole(field[0].text) if len(field) == 1 and not field[0].is_quoted else None
    )
    if (
        unknown is None
        or unknown.assumed != ""
        or unknown.variable
        or not unknown.questions[0].name.isdigit()
    ):
        return False
    shell.report.doubts.append(unknown.questions[0].name)
    return not (before and before[-1].startswith("--"))


def _as_pattern(pieces: list[Piece]) -> str:
    return "".join(patterns.escape(p.text) if p.is_quoted else p.text for p in pieces)


def _file_names(shell: Shell, field: list[Piece]) -> list[str]:
    literal = "".join(piece.text for piece in field)
    is_wild = any(not piece.is_quoted and _WILDCARD.search(piece.text) for piece in field)
    if not is_wild or "noglob" in shell.state.options or not is_known(shell.assuming(literal)):
        return [literal]
    paths = [""]
    for segment in re.findall(r"[^/]+/*|/+", _as_pattern(field)):
        wanted, slashes = segment.rstrip("/"), "/" * segment.endswith("/")
        if not _WILDCARD.search(wanted):
            paths = [path + patterns.unescape(segment) for path in paths]
            continue
        paths = [
            path + name + slashes
            for path in paths
            for name in files.names_in(shell, path)
            if (name[0] != "." or wanted.lstrip("\\")[0] == ".")
            and (regex := patterns.glob(wanted, name, shell.budget))
            and regex.fullmatch(name)
        ]
    found = [path for path in paths if files.exists(shell, path)]
    return found or ([] if "nullglob" in shell.state.options else [literal])
