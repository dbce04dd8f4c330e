"""Keeps tokens and keys off the screen."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

from engines import fingerprints
from engines.patterns import Pattern

MASK = "••••••"
# Shorter values, such as "1" or "true", would blank out ordinary text.
SHORTEST_SECRET = 6

_SECRET_NAME = re.compile(
    r"(token|secrets?|password|passwd|passphrase|credentials?|(api|access|secret|private)keys?|_pwd"
    r"|(?<![a-z])(keys?|pass|pat|auth|webhook))(?![a-z])",
    re.IGNORECASE,
)
_NAMES_SOMETHING_ELSE = re.compile(
    r"[_-](file|path|dir|sock|type|policy|size|count|limit|budget|len|length|prefix)$"
    r"|^pass_config$"  # vLLM's, of its compiler's passes
    r"|(?<![a-z])((bos|eos|eod|pad|mask|unk|per|moe|num|max)[_-]token|(sort|json|input)[_-]key)",
    re.IGNORECASE,
)
# NAME=value, a.name=value, 'NAME': 'value', --flag value. The value is only looked at, not
# consumed, because it may hold another assignment, as in `--env NAME=value`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?:(?P<name>[A-Z][A-Z0-9_]{0,99}|(?<=export )\w{1,99}|[a-z]+_[a-z_]{1,99})"""
    r"""(?:=|['"]: )|--(?P<flag>[a-z][\w-]{0,99})[= ](?!-))"""
    r"""(?=(?P<value>'[^'\n]{0,999}'|"[^"\n]{0,999}"|[^\s'";]{1,999}))"""
)
_RECOGNISABLE = re.compile(
    r"(?<![\w-])(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-)[\w-]{20,}"
    r"|(?P<url>://[^\s/:@]{0,99}:(?=[^\s/]{1,999}@)|://(?=[\w-]{16,999}@))[^\s/]+(?=@)"
    r"|(?P<words>\bBearer |Authorization: (?:Basic|[Tt]oken) "
    r"|wandb login (?:--\S{1,99} )?|hooks\.slack\.com/)[\w./+=-]{16,}"
)
# curl's `-u name:password`. Docker's `-u 1000:1000` and `-u $UID:$GID` have none.
_LOGIN = re.compile(
    r"""(?<!\S)(?P<start>(?:-[fsSLkvOiI]{0,8}[uU] ?|--(?:proxy-)?user[ =])"""
    r"""(?:(?P<quote>['"])[^\s:'"]{0,99}|[^\s:'"(-][^\s:'"(]{0,99}):)(?!//|['"]?\$|\d+['"]?(?!\S))"""
    r"""(?(quote)(?:(?!(?P=quote)).){1,999}|(?:'[^'\n]{0,999}'|"[^"\n]{0,999}"|[^\s'"]){1,999})"""
)
_DEFAULT = re.compile(r"\$\{\w+:?-([^}\n]*)")
# Every line that the expressions above would change, and few others. They are a hundred times
# slower than this one.
_SECRET_WORD = rb"(?i:token|secret|pass|credential|key|_pwd|pat|auth|webhook)[\w\x80-\xff-]*"
_SUSPECT = Pattern(
    rb"""%s(?:=|['"]: )|--[\w\x80-\xff-]*%s """ % (_SECRET_WORD, _SECRET_WORD)
    + rb"|hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|://[^ /]*@"
    + rb"|-[fsSLkvOiI]{0,8}[uU] ?[^ :]*:|-user[ =][^ :]*:"
    + rb"|Bearer |Authorization: |wandb login |hooks\.slack\.com/"
)


def is_secret(name: str) -> bool:
    """Whether a variable or flag of this name holds a credential."""
    return bool(_SECRET_NAME.search(name)) and not _NAMES_SOMETHING_ELSE.search(name)


class Masker:
    """Hides the values of secret variables, and anything else that looks like a credential."""

    def __init__(self, variables: Iterable[tuple[str, str]] = ()) -> None:
        values: set[str] = set()
        for name, value in variables:
            if is_secret(name):
                values.update(value.splitlines(), _DEFAULT.findall(value))
            else:  # set-up lines export secrets too
                values.update(secret for _, secret in named_secrets(value))
        # A shell script spells a quote differently, so hide the pieces between quotes as well.
        values.update([piece for value in values for piece in value.split("'")])
        long_enough = (value for value in values if len(value.strip()) >= SHORTEST_SECRET)
        self._values = sorted(long_enough, key=len, reverse=True)
        self._inherited: fingerprints.Recogniser | None = None

    def fingerprints(self) -> tuple[str, ...]:
        """To store in place of the secrets."""
        return fingerprints.of(self._values)

    def knowing(self, stored: Sequence[str]) -> "Masker":
        """It also hides the secrets that have these fingerprints."""
        twin = copy(self)
        if unknown := set(stored).difference(self.fingerprints()):
            twin._inherited = fingerprints.Recogniser(unknown)
        return twin

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        masked = _SUSPECT.rewrite(
            text.encode(errors="surrogatepass"),
            lambda line: hide_credentials(line.decode(errors="surrogatepass")).encode(
                errors="surrogatepass"
            ),
        )
        if self._inherited:
            masked = self._inherited.hide(masked, MASK)
        return masked.decode(errors="surrogatepass")


def hide_credentials(text: str) -> str:
    """Those that show by their own shape, or by the name they are given."""
    parts, done = [], 0
    for match in _secret_assignments(text):
        if match.end() >= done:
            parts += [text[done : match.end()], MASK]
            done = match.end("value")
    text = _LOGIN.sub(_without_password, "".join(parts) + text[done:])
    return _RECOGNISABLE.sub(lambda m: (m["url"] or m["words"] or "") + MASK, text)


def _without_password(login: re.Match[str]) -> str:
    """Other programs have a `-u` too. A line that starts with an option may go on from curl's."""
    before = login.string[max(login.start() - 2000, 0) : login.start()].rpartition("\n")[2]
    is_curls = "curl" in before or before.lstrip()[:1] in ("", "-")
    return login["start"] + MASK if is_curls else login[0]


def named_secrets(text: str) -> Iterator[tuple[str, str]]:
    """Each variable or flag that the text gives a credential, with its value."""
    for match in _secret_assignments(text):
        yield match["name"] or match["flag"], match["value"].strip("'\"")


def _secret_assignments(text: str) -> Iterator[re.Match[str]]:
    for match in _ASSIGNMENT.finditer(text):
        value = match["value"].lstrip('"')
        only_refers = value.startswith("$") and not _DEFAULT.match(value)
        if is_secret(match["name"] or match["flag"]) and not only_refers:
            yield match
