"""Reads the options of sbatch and srun, and works out what Slurm would allocate."""

import re
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from engines.shell.state import Options
from engines.shell.syntax import Span

_SHORT = dict(
    pair.split(":")
    for pair in (
        "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir"
        " d:dependency e:error F:nodefile G:gpus H:hold i:input J:job-name K:kill-on-bad-exit"
        " k:no-kill L:licenses l:label M:clusters m:distribution N:nodes n:ntasks O:overcommit"
        " o:output p:partition Q:quiet q:qos r:relative S:core-spec s:oversubscribe T:threads"
        " t:time u:unbuffered v:verbose W:wait w:nodelist"
        " E:preserve-env I:immediate X:disable-status x:exclude"
    ).split()
)
# These take a value only after `=`, if at all.
_SWITCHES = re.compile(
    r"no-.*|container-(?:mount-home|remap-root|writable|readonly|entrypoint|entrypoint-log)"
    r"|contiguous|disable-status|exact|exclusive|get-user-env|hold|ignore-pbs|immediate"
    r"|kill-on-bad-exit|label|multi-prog|nice|overcommit|overlap|oversubscribe|parsable"
    r"|preserve-env|propagate|pty|quiet|quit-on-interrupt|reboot|requeue|spread-job|test-only"
    r"|unbuffered|use-min-nodes|verbose|whole|x11"
)
_ALIASES = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir"}
_WORD = re.compile(r"""(?:[^\s"'\\#]|\\.|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')++|#.*""")
SIZES = ("nodes", "ntasks", "ntasks-per-node")


class Size(NamedTuple):
    """Each is a number, or text that could not be read as one."""

    nodes: int | str
    tasks: int | str


def split_options(program: str, words: list[str]) -> tuple[dict[str, str | None], list[str]]:
    """The leading options by their long names, and the words after them."""
    options: dict[str, str | None] = {}
    left = words[::-1]
    while left and left[-1].startswith("-") and left[-1] != "-":
        word = left.pop()
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, attached = word[2:].partition("=")
            value = attached if equals else None
        else:
            name, value = _SHORT.get(word[1], word[1]), word[2:] or None
        is_switch = _SWITCHES.fullmatch(name) or (program, name) == ("sbatch", "wait")
        if is_switch and word[1] != "-" and value and re.match(r"[a-zA-Z].{0,999}$", value):
            left.append(f"-{value}")  # as in `-lu`
            value = None
        if value is None and not is_switch and left and not left[-1].startswith("--"):
            value = left.pop()
        options[_ALIASES.get(name, name)] = value
    return options, left[::-1]


def end_of_header(text: str) -> int:
    """Where the first command's line starts. Directives count only above it."""
    comments = re.match(r"(?:[^\S\n]*+(?:#.*)?(?:\n|\Z))*+", text)
    return comments.end() if comments else 0


def directives(text: str) -> Iterator[tuple[str, str | None, Span]]:
    """Each option of the `#SBATCH` lines: its long name, its value, and where it stands."""
    lines = re.finditer(r"^#SBATCH\s.*", text[: end_of_header(text)], re.MULTILINE)
    words = [
        word
        for line in lines
        for word in _WORD.finditer(text, line.start() + len("#SBATCH"), line.end())
        if word[0][0] != "#"
    ]
    at = 0
    while at < len(words):  # sbatch would refuse a stray word; the options after it still count
        first, *more = (_unquoted(word[0]) for word in words[at : at + 2])
        more = [word for word in more if not re.match(r"--|-[a-zA-Z]", word)]
        options, rest = split_options("sbatch", [first, *more])
        last = at + len(more) - min(len(rest), len(more))
        span = Span(words[at].start(), words[last].end())
        yield from ((name, value, span) for name, value in options.items())
        at = last + 1


def header(text: str) -> Options:
    return {name: value for name, value, _ in directives(text)}


def spellings(name: str) -> list[str]:
    """Of an option of sbatch or srun."""
    aliases = [f"--{alias}" for alias, full in _ALIASES.items() if full == name]
    return [f"--{name}", *aliases, *(f"-{short}" for short in _SHORT if _SHORT[short] == name)]


def _unquoted(word: str) -> str:
    """A backslash escapes any character, even within single quotes."""
    quote, characters = "", []
    for escaped, character in re.findall(r"\\(.)|(.)", word):
        if character and character in (quote or "\"'"):
            quote = "" if quote else character
        else:
            characters.append(escaped or character)
    return "".join(characters)


def count(text: str | None) -> int | str | None:
    """Of a range such as `2-4`, the most."""
    match = re.fullmatch(r"(?:[0-9]+[-:])?([0-9]{1,9})", (text or "").strip())
    return int(match[1]) if match else text


def gpus_per_node(options: Options) -> int | None:
    gres = re.search(r"(?:^|,)gpu((?::[^:,]+)*)", options.get("gres") or "")
    written = options.get("gpus-per-node") or (gres and (gres[1] or "1")) or ""
    if isinstance(number := count(written.rpartition(":")[2]), int):
        return number
    total = count((options.get("gpus") or "").rpartition(":")[2])
    nodes = count(options.get("nodes")) or 1
    return total // nodes if isinstance(total, int) and isinstance(nodes, int) else None


def size(job: Options, step: Options | None = None) -> Size:
    """Of the job, or of one step in it."""
    step = step or {}
    options = {**job, **step}
    if "ntasks" not in step and {"nodes", "ntasks-per-node"} & step.keys():
        options.pop("ntasks", None)
    nodes, tasks, per_node = (count(options.get(name)) for name in SIZES)
    if unreadable := next((n for n in (nodes, tasks, per_node) if isinstance(n, str)), None):
        return Size(nodes or 1, tasks if isinstance(tasks, int) else unreadable)
    nodes, tasks, per_node = (int(number or 0) for number in (nodes, tasks, per_node))
    fit = per_node or gpus_per_node(options) or tasks or 1
    nodes = nodes or ceil(tasks / fit) or 1
    return Size(min(nodes, tasks or nodes), tasks or nodes * (per_node or 1))


def environment(job: Options, step: Options | None = None) -> dict[str, str]:
    """The variables whose values follow from the options."""
    options = {**job, **(step or {})}
    nodes, tasks = map(str, size(job, step))
    known = dict.fromkeys(["NNODES", "JOB_NUM_NODES"], nodes)
    known |= dict.fromkeys(["NTASKS", "NPROCS"], tasks)
    if nodes.isdecimal() and tasks.isdecimal() and int(tasks) % int(nodes) == 0:
        each = int(tasks) // int(nodes)
        known["TASKS_PER_NODE"] = str(each) if nodes == "1" else f"{each}(x{nodes})"
    if gpus := gpus_per_node(options):
        known["GPUS_ON_NODE"] = str(gpus)
    names = "ntasks-per-node gpus gpus-per-node gpus-per-task cpus-per-task job-name".split()
    known |= {name.upper().replace("-", "_"): options.get(name) or "" for name in names}
    known |= {f"JOB_{name.upper()}": options.get(name) or "" for name in ("partition", "account")}
    return {f"SLURM_{name}": value for name, value in known.items() if value}
