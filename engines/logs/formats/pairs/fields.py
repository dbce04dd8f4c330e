"""The named numbers on a line, however a trainer writes them."""

import re
from functools import lru_cache

Fields = dict[str, float]

_MOST = 400  # fields on a line
_NUMBER = (
    r"[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
    r"(?:[eE][-+]?\d{1,3})?|-?(?i:nan|inf(?:inity)?)\b"
)
_WRAPPER = r"(?:(?:np\.\w{1,9}|tensor|array)\()?"
_VALUE = rf"{_WRAPPER}(?P<number>{_NUMBER})(?: ?/ ?(?P<total>\d[\d,]{{0,14}}))?"
_QUOTED = re.compile(rf"""["'](?P<name>[^"'\n]{{1,100}})["']: ?["']?{_VALUE}(?=["']?[,)}}])""")
# A name of several words needs a separator before it, or it would take in the words of a logger.
_WORD = r"[A-Za-z][\w./@-]{0,80}(?:\([\w/%]{1,12}\))?"
_PAIR = re.compile(
    rf"(?:(?:(?<=[|,;] )|(?<=\|)|^)(?P<words>[A-Za-z]{{2,12}}\.?(?: [A-Za-z]{{2,12}}){{1,2}})"
    rf"|(?<![\w./@-])(?P<name>{_WORD}))"
    rf"(?:\s{{0,3}}[:=]\s{{0,12}}|\s{{1,12}})\[?\s{{0,9}}{_VALUE}"
    r"(?![\d.]*[:-]\d)(?P<unit> ?(?:ms|s|sec|[GM]i?B|tok(?:ens)?/s)\b|[kKM]\b|%)?"
)
# How many of each make a second, a GiB or one.
_PER_UNIT = {"ms": 1000, "MB": 1024, "MiB": 1024, "k": 1e-3, "K": 1e-3, "M": 1e-6}
# Names that tell too little without their unit.
_WITH_UNIT = {
    ("time", "ms"): "step_time",
    ("throughput", "tokens/s"): "tokens_per_s",
    ("throughput", "tok/s"): "tokens_per_s",
    ("mem", "%"): "memory_percent",
    ("memory", "%"): "memory_percent",
}
_OF_A_PREFIX = ("pid", "ip", "rank", "info", "repeated")
_STEP_WORDS = ("step", "iter", "iteration", "epoch")


def on(line: str) -> Fields:
    """By `plain_name`. The 100 of `step 5/100` is `step_total`."""
    head, brace, body = line.partition("{")
    found: Fields = {}
    if brace and (quoted := [*_QUOTED.finditer(body)][:_MOST]):
        for match in quoted:
            _note(found, plain_name(match["name"]), match, 1)
        line = head
    for _, match in zip(range(_MOST), _PAIR.finditer(line), strict=False):
        name = plain_name(match["words"] or match["name"])
        if match["words"] and (last := name.rpartition("_")[2]) in _STEP_WORDS:
            is_validation = name.startswith(("val", "eval"))
            name = f"eval_{last}" if is_validation else last
        unit = (match["unit"] or "").strip()
        _note(found, _WITH_UNIT.get((name, unit), name), match, _PER_UNIT.get(unit, 1))
    return found


@lru_cache(maxsize=4096)
def plain_name(label: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z][a-z])", "_", label).lower().strip("_")


def _note(found: Fields, name: str, match: re.Match[str], per_unit: float) -> None:
    if name and name not in found and name not in _OF_A_PREFIX and not name.endswith("_py"):
        number = float(match["number"].replace(",", ""))
        found[name] = number if per_unit == 1 else round(number / per_unit, 9)
        if match["total"]:
            found[f"{name}_total"] = float(match["total"].replace(",", ""))
