"""A command line as a release of vLLM would read it, with all that its parser would refuse."""

import difflib
import json
import operator
import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from engines.findings import Severity
from engines.jobs.words import Word
from engines.vllm.release import Command, Flag, Release, Version, flags_of, tabled, text_of

Change = Mapping[str, str | Literal[True] | None]  # new values by flag; None takes one away
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)([kmgt])|([0-9]{1,20})([KMGT])")
_NEGATIVE = re.compile(r"-[0-9]*\.?[0-9]+")
_BOUND = re.compile(r"([<>]=?)(.*)")
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_IN_WORDS = {">": "above", ">=": "at least", "<": "below", "<=": "at most"}
_KINDS = {"whole": "a whole number", "real": "a number", "json": "JSON", "table": "JSON"}
_KINDS |= dict.fromkeys(["size", "length"], "a whole number, such as 8192 or 8K")
_CAME_BACK = ("--disable-log-requests",)
_OF_KNOWN_PLUGINS = ("ascend",)
_MOST_FAULTS = 50


class Fault(NamedTuple):
    severity: Severity
    rule: str
    message: str
    flags: tuple[str, ...] = ()  # without dashes
    fixes: Sequence[Change] = ()  # to be tried in this order


@dataclass(frozen=True)
class Arguments:
    release: Release
    # By the flag's first name. None stands for a value that only the job can tell.
    values: dict[str, Any] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # variables that may hold anything
    names: dict[str, str] = field(default_factory=dict)  # of the flags, by how they were typed

    def get(self, name: str, otherwise: Any = None) -> Any:
        return otherwise if self.values.get(name) is None else self.values[name]

    def spellings(self, flag: str) -> set[str]:
        name = self.names.get(flag, flag)
        return {flag, name, *(typed for typed, own in self.names.items() if own == name)}

    def changed(self, change: Change) -> "Arguments":
        gone = {self.names.get(name, name) for name in change}
        values = {name: value for name, value in self.values.items() if name not in gone}
        for name, text in change.items():
            flag = self.release.flag(f"--{name}")
            if flag and text is not None:
                values[flag.name] = not flag.is_off if text is True else _converted(flag, text)
        return replace(self, values=values)


@lru_cache(maxsize=512)
def parse(words: tuple[Word, ...], release: Release, command: Command) -> Arguments:
    """`words` are those after the model. Between two tables, either one may take a flag."""
    readings = [_Parser(release, version, command).read(words) for version in release.nearest]
    best = min(readings, key=lambda reading: len(reading.faults))
    faults = [
        fault
        for fault in best.faults
        if all(any(other.flags == fault.flags for other in each.faults) for each in readings)
    ]
    if not tabled()[0] <= release.version <= tabled()[-1]:
        doubt = f"; moetui has no table of {release}'s flags"
        faults = [f._replace(severity="warning", message=f.message + doubt) for f in faults]
    values = {name: v for each in (*readings, best) for name, v in each.values.items()}
    return replace(best, values=values, faults=faults)


class _Parser:
    def __init__(self, release: Release, version: Version, command: Command) -> None:
        self._release, self._version, self._command = release, version, command
        self._flags, self._read = flags_of(version, command), Arguments(release)
        # What vLLM finds only after parsing, and so only in a flag's last value.
        self._late: dict[str, Fault] = {}

    def read(self, words: Sequence[Word]) -> Arguments:
        left = deque(words)
        while left and len(self._read.faults) < _MOST_FAULTS:
            word = left.popleft()
            if _is_a_flag(word):
                self._take(word, left)
            elif isinstance(word, str):
                self._refuse("stray-word", f"{word!r:.60} belongs to no flag")
            else:
                self._read.unknown.append(word.template)
        self._read.faults.extend(self._as_used(*each) for each in self._late.items())
        return self._read

    def _as_used(self, name: str, fault: Fault) -> Fault:
        """vLLM does not look at a setting of something that is off."""
        switch = "enable-auto-tool-choice" if name == "tool-call-parser" else "enable-lora"
        is_idle = (name == "tool-call-parser" or "lora" in name) and not self._read.get(switch)
        has_plugin = any(each.endswith("parser-plugin") for each in self._read.values)
        if is_idle:
            message = f"{fault.message}; vLLM ignores it without --{switch}"
        elif has_plugin and name.endswith("-parser"):
            message = f"{fault.message}; your plug-in may add it"
        else:
            return fault
        return fault._replace(severity="warning", message=message)

    def _take(self, word: Word, left: deque[Word]) -> None:
        typed, equals, text = _text(word).partition("=")
        attached = [type(word)(text)] if equals else []
        typed, dot, key = typed.partition(".")
        spelling = typed.replace("_", "-") if typed.startswith("--") else typed
        if spelling[:2] == "-O" and "--optimization-level" in self._flags and not dot:
            spelling, attached = "--optimization-level", attached or [*filter(None, [typed[2:]])]
        elif spelling not in self._flags and spelling[:2] in self._flags and not dot:
            spelling, attached = spelling[:2], [_text(word)[2:]]  # as in -qfp8
        if not isinstance(word, str) and "$" in typed:
            self._read.unknown.append(word.template)
            _values(left, "*")
        elif not (flag := self._find(spelling)):
            self._refuse_name(spelling, attached or _values(left, "*"))
        elif dot:  # one key of a flag's JSON
            given = attached or ([left.popleft()] if left else [])
            if not given:
                self._refuse("no-value", f"{_text(word)} needs a value", flag.name)
            elif flag.kind.rstrip("?") not in ("json", "text", "table"):
                self._refuse("bad-value", f"{spelling} takes no JSON, so no .{key}", flag.name)
            else:
                self._read.values[flag.name] = None
                self._check_keys(flag, flag.name, [key.partition(".")[0].removesuffix("+")])
        else:
            self._store(flag, spelling, attached or _values(left, flag.nargs), left)

    def _store(self, flag: Flag, spelling: str, given: list[Word], left: deque[Word]) -> None:
        values, name = self._read.values, spelling.lstrip("-")
        self._late.pop(flag.name, None)
        if flag.nargs == "0":
            values[flag.name] = not flag.is_off
            if given or (left and isinstance(left[0], str) and not _is_a_flag(left[0])):
                value = _text(given[0] if given else left.popleft())
                is_off = value.lower() in ("false", "0", "no", "off")
                off = {f"no-{name}": True} if f"--no-{name}" in self._flags else {}
                fix: Any = {name: None, **off} if is_off else {name: True}
                self._refuse(
                    "bad-value", f"{spelling} takes no value, not {value!r:.40}", name, fix
                )
        elif not given and flag.nargs not in "?*":
            self._refuse("no-value", f"{spelling} needs a value", name, {name: None})
        else:
            read = [self._value(flag, name, word) for word in given]
            values[flag.name] = read if flag.nargs not in "1?" else read[0] if read else True

    def _value(self, flag: Flag, name: str, word: Word) -> Any:
        if not isinstance(word, str):
            return None
        try:
            value = _converted(flag, word)
        except (ValueError, RecursionError):
            wanted = _KINDS[flag.kind.rstrip("?")]
            self._refuse("bad-value", f"--{name} must be {wanted}, not {word!r:.60}", name)
            return None
        if value is None or (word == "None" and (flag.is_open or "None" in flag.choices)):
            return None
        if flag.name == "reasoning-parser" and word.lower() in ("", "none"):
            return None
        if flag.kind.startswith("json"):
            self._check_keys(flag, name, [*value] if isinstance(value, dict) else [])
        elif flag.choices and str(value) not in flag.choices:
            self._refuse_choice(flag, name, word)
            return value if flag.is_open else None
        for bound in filter(None, map(_BOUND.fullmatch, flag.bounds)):
            if isinstance(value, int | float) and not _COMPARISONS[bound[1]](
                value, float(bound[2])
            ):
                message = f"--{name} must be {_IN_WORDS[bound[1]]} {bound[2]}, not {word}"
                is_percent = flag.name.endswith("utilization") and 10 <= value <= 100
                fix: Change = {name: f"{value / 100:g}" if is_percent else None}
                self._late[flag.name] = Fault("error", "bad-value", message, (name,), [fix])
                return None
        return value

    def _check_keys(self, flag: Flag, name: str, keys: Sequence[str]) -> None:
        if flag.name == "speculative-config":  # which alone also takes dashes
            keys = [key.replace("-", "_") for key in keys]
        if flag.choices and (odd := [key for key in keys if key not in flag.choices]):
            close = difflib.get_close_matches(odd[0][:100], flag.choices, 1, cutoff=0.8)
            message = f"--{flag.name} has no key {odd[0]!r:.60} in {self._release}"
            hint = f"; did you mean {close[0]}?" if close else self._if_another
            self._refuse("bad-key", message + hint, name)

    def _refuse_choice(self, flag: Flag, name: str, word: str) -> None:
        close = _closest(word.lower()[:100], flag.choices)
        message = f"--{name} {word!r:.60} is not among {self._release}'s choices"
        if close and len(flag.choices) > 8:
            message += f"; did you mean {' or '.join(close)}?"
        else:
            message += f": {', '.join(flag.choices)}"
        fixes = [{name: close[0]}] if len(close) == 1 else []
        fault = Fault("error", "bad-choice", message, (name,), fixes)
        if flag.is_open and self._may_be_a_plugins(flag, word):
            fault = Fault("warning", fault.rule, f"{message}; a plug-in has to add it", (name,))
        if flag.is_open or flag.name == "kv-cache-dtype":
            self._late[flag.name] = fault
        else:
            self._read.faults.append(fault)

    def _may_be_a_plugins(self, flag: Flag, word: str) -> bool:
        """A class's path, a vendor's method, or a format that has been moved out of vLLM."""
        earlier = (flags_of(each, self._command) for each in tabled() if each < self._version)
        was_built_in = not flag.name.endswith("-parser") and any(
            word in table[key].choices for table in earlier if (key := f"--{flag.name}") in table
        )
        return was_built_in or "." in word or word in _OF_KNOWN_PLUGINS

    def _find(self, spelling: str) -> Flag | None:
        """As in argparse, the start of a name will do if no other starts so."""
        longer = [spelling] if spelling in self._flags else self._starting(spelling)
        if len(longer) != 1:
            return None
        self._doubt(longer[0])
        self._read.names[spelling.lstrip("-")] = self._flags[longer[0]].name
        return self._flags[longer[0]]

    def _starting(self, spelling: str) -> list[str]:
        return [each for each in self._flags if each.startswith(spelling)]

    def _refuse_name(self, spelling: str, given: list[Word]) -> None:
        name, flags, longer = spelling.lstrip("-"), self._flags, self._starting(spelling)
        having = [each for each in tabled() if spelling in flags_of(each, self._command)]
        message, fixes = f"{self._release} has no {spelling:.80}", list[Change]()
        if having:
            message += f", which is in {_span(having)}" + self._if_another
            fixes = [{name: None}]
        elif longer:
            message = f"{spelling} may be {' or '.join(longer[:3])}"
        elif self._command != "serve" and spelling in flags_of(self._version, "serve"):
            message, fixes = f"{spelling} is a server's flag, and no benchmark's", [{name: None}]
        elif close := difflib.get_close_matches(spelling[:100], flags, 1, cutoff=0.8):
            message += f"; did you mean {close[0]}?"
            match given, flags[close[0]].nargs:
                case [], "0":
                    fixes = [{name: None, close[0].lstrip("-"): True}]
                case [str(value)], "1" | "+" | "*":
                    fixes = [{name: None, close[0].lstrip("-"): value}]
        self._read.faults.append(Fault("error", "unknown-flag", message, (name,), fixes))

    def _doubt(self, spelling: str) -> None:
        """Of a flag that was removed, and has come back."""
        if self._release.is_known or spelling not in _CAME_BACK:
            return
        having = [each for each in tabled() if spelling in flags_of(each, self._command)]
        lacking = [each for each in tabled() if each > having[0] and each not in having]
        if lacking:
            message = f"{self._release} takes {spelling}, but {_span(lacking)} stop at it"
            name = spelling.lstrip("-")
            fault = Fault("warning", "removed-flag", message + self._if_another, (name,))
            self._read.faults.append(fault._replace(fixes=[{name: None}]))

    @property
    def _if_another(self) -> str:
        return "" if self._release.is_known else "; vllm_version says which you have"

    def _refuse(self, rule: str, message: str, name: str = "", *fixes: Change) -> None:
        self._read.faults.append(Fault("error", rule, message, (name,) * bool(name), fixes))


def _converted(flag: Flag, text: str) -> Any:
    kind = flag.kind.rstrip("?")
    if kind != flag.kind and text in ("", "None"):
        return None
    if kind == "length" and text.strip().lower() == "auto":
        return -1
    if kind in ("size", "length") and (size := _SIZE.fullmatch(text.strip())):
        unit = 1000 if size[2] else 1024
        return int(float(size[1] or size[3]) * unit ** ("kmgt".index(text.strip()[-1].lower()) + 1))
    if kind == "name":
        return text.lower().replace("-", "_")
    if kind == "table":
        return json.loads(text) if re.fullmatch(r"(?s)\{.*\}", text.strip()) else text
    if kind == "json":
        with suppress(ValueError):  # vLLM also takes such sizes as 1k in JSON
            return json.loads(text)
        return json.loads(re.sub(r"(?<=[0-9])[kKmMgGtT]\b", "", text))
    return text if kind == "text" else float(text) if kind == "real" else int(text)


def _closest(word: str, choices: Sequence[str]) -> list[str]:
    """Several, where they are equally close."""
    ratios = {each: difflib.SequenceMatcher(None, word, each.lower()).ratio() for each in choices}
    best = max(0.6, *ratios.values())
    return [each for each, ratio in ratios.items() if ratio == best][:3]


def _values(left: deque[Word], count: str) -> list[Word]:
    most = len(left) if count in ("*", "+") else 1 if count == "?" else int(count or 0)
    taken: list[Word] = []
    while left and len(taken) < most and not _is_a_flag(left[0]):
        taken.append(left.popleft())
    return taken


def _is_a_flag(word: Word) -> bool:
    name = _text(word).partition("=")[0]
    return len(name) > 1 and name[0] == "-" and " " not in name and not _NEGATIVE.fullmatch(name)


def _text(word: Word) -> str:
    return word if isinstance(word, str) else word.template


def _span(versions: Sequence[Version]) -> str:
    return " to ".join(map(text_of, dict.fromkeys([versions[0], versions[-1]])))
