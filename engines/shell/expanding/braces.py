"""Brace expansion: `{a,b}` and `{1..9..2}`."""

import re
from itertools import groupby, pairwise

from engines.shell.limits import Budget
from engines.shell.syntax import Literal, Part, Word

Atom = str | Part  # a string is text outside quotes
_RANGE = re.compile(
    r"(?:(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})|([a-zA-Z])\.\.([a-zA-Z]))(?:\.\.-?([0-9]{1,18}))?"
)


def expand(word: Word, budget: Budget) -> list[Word]:
    if not any(isinstance(part, Literal) and not part.quoted and "{" in part.text for part in word):
        return [word]
    atoms: list[Atom] = []
    for part in word:
        if isinstance(part, Literal) and not part.quoted:
            atoms += filter(None, re.split("([{,}])", part.text))
        else:
            atoms.append(part)
    done, waiting = list[Word](), [atoms]
    while waiting:
        atoms = waiting.pop()
        budget.spend((4 + len(atoms)) / 20)
        if found := _first_group(atoms, budget):
            start, end, choices = found
            budget.allow_words(len(done) + len(waiting) + len(choices))
            budget.copied(len(choices) * len(atoms))
            waiting += ([*atoms[:start], *choice, *atoms[end:]] for choice in reversed(choices))
        else:
            done.append(_word(atoms))
    return done


def _first_group(atoms: list[Atom], budget: Budget) -> tuple[int, int, list[list[Atom]]] | None:
    unclosed: list[list[int]] = []  # where each `{` and its commas are
    groups = []
    for at, atom in enumerate(atoms):
        if atom == "{":
            unclosed.append([at])
        elif atom == "," and unclosed:
            unclosed[-1].append(at)
        elif atom == "}" and unclosed:
            groups.append([*unclosed.pop(), at])
    for cuts in sorted(groups):
        start, end = cuts[0], cuts[-1]
        if len(cuts) > 2:
            return start, end + 1, [atoms[a + 1 : b] for a, b in pairwise(cuts)]
        inside = atoms[start + 1]
        if end == start + 2 and isinstance(inside, str) and (match := _RANGE.fullmatch(inside)):
            return start, end + 1, [[text] for text in _sequence(match, budget)]
    return None


def _sequence(match: re.Match[str], budget: Budget) -> list[str]:
    first, last = map(int, match.group(1, 2)) if match[1] else map(ord, match.group(3, 4))
    direction = 1 if last >= first else -1
    numbers = range(first, last + direction, direction * (int(match[5] or 1) or 1))
    budget.allow_words(len(numbers))
    if not match[1]:
        return list(map(chr, numbers))
    is_padded = any(re.match("-?0.", end) for end in match.group(1, 2))
    width = max(len(match[1]), len(match[2])) * is_padded
    return [str(number).zfill(width) for number in numbers]


def _word(atoms: list[Atom]) -> Word:
    parts: list[Part] = []
    for is_text, run in groupby(atoms, key=lambda atom: isinstance(atom, str)):
        if is_text:
            parts.append(Literal("".join(map(str, run))))
        else:
            parts += (atom for atom in run if not isinstance(atom, str))
    return tuple(parts)
