"""Keeps tokens and keys off the screen."""

import re
from collections.abc import Iterable

MASK = "••••••"
# Shorter values, such as "1" or "true", would blank out ordinary text.
_SHORTEST_SECRET = 6

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|(api|access|secret|private)key"
    r"|(?<![a-z])(key|pass|pat|auth|webhook))(?![a-z])",
    re.IGNORECASE,
)
_NAMES_A_PLACE_OR_SETTING = re.compile(
    r"[_-](file|path|dir|sock|type|policy|size|count|limit|len|length|prefix)$"
    r"|(?<![a-z])(bos|eos|eod|pad|mask|unk|per|moe)[_-]token",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<head>(?P<name>[A-Z][A-Z0-9_]*|(?<=export )\w+)="""
    r"""|--(?P<flag>[a-z][\w-]*)[= ](?!-))"""
    r"""(?P<value>'[^'\n]*'|"[^"\n]*"|[^\s'";]+)"""
)
_RECOGNISABLE = re.compile(
    r"(?<![\w-])(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-)[\w-]{20,}"
    r"|(?P<user>://[^\s/:@]*:)[^\s/@]+(?=@)"
)


def is_secret(name: str) -> bool:
    """Whether a variable or flag of this name holds a credential."""
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE_OR_SETTING.search(name)


class Masker:
    """Hides the values of secret variables, and anything else that looks like a credential."""

    def __init__(self, variables: Iterable[tuple[str, str]] = ()) -> None:
        values: set[str] = set()
        for name, value in variables:
            if is_secret(name):
                values.update(value.splitlines())
            else:  # set-up lines export secrets too
                found = filter(_assigns_secret, _ASSIGNMENT.finditer(value))
                values.update(match["value"].strip("'\"") for match in found)
        # A shell script spells a quote differently, so hide the pieces between quotes as well.
        values.update([piece for value in values for piece in value.split("'")])
        long_enough = (value for value in values if len(value.strip()) >= _SHORTEST_SECRET)
        self._values = sorted(long_enough, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        text = _ASSIGNMENT.sub(lambda m: m["head"] + MASK if _assigns_secret(m) else m[0], text)
        return _RECOGNISABLE.sub(lambda m: (m["user"] or "") + MASK, text)


def _assigns_secret(match: re.Match[str]) -> bool:
    is_reference = match["value"].lstrip('"').startswith("$")
    return is_secret(match["name"] or match["flag"]) and not is_reference
