"""The list with one model a line, and semicolons between its fields."""

import csv
import re
from collections.abc import Iterable, Iterator

from engines.errors import UserError
from engines.vllm import headings
from engines.vllm.models import MAX_MODELS, READERS, Model

COLUMNS = ";".join(READERS)
_DEFAULT_SHARE = "0.9"
_MOST_PROBLEMS = 20
_LONGEST_LINE = 8 << 10
_WIDE_SEMICOLON = "\N{FULLWIDTH SEMICOLON}"
_LAST_COMMENT = re.compile(r"[\s;]#[^;]*$|\s#\s.*")
_SHELL = re.compile(r"\s*(?:#!|(?:export|for|while|if|source|cd|set|echo|python\S*)\s|\w+=)")
_ENTRY = re.compile(r'(?:[^;]*;){2}[\s"]*\d+[\s"]*;|(?:[^;\s]*\s*;\s*){5}')
_SCRIPTS, _LISTS = (".sh", ".bash", ".sbatch", ".slurm"), (".cfg", ".csv", ".tsv")
_COMMENT = re.compile(r'"?#+\s*(?:[^;,\t]*:)?')


def is_one(text: str, suffix: str = "") -> bool:
    """Whether the text is meant as a list, however wrong its lines, rather than as a script."""
    lines = [line[:_LONGEST_LINE] for line in _lines(text)]
    if suffix.lower() in (*_SCRIPTS, *_LISTS):
        return suffix.lower() in _LISTS and not text.startswith("#!")
    is_shell = any(_SHELL.match(line) and not _is_whole(line) for line in lines)
    return not is_shell and any(map(_ENTRY.match, lines))


def parse(text: str, source: str) -> dict[int, Model]:
    """By line number. Raises UserError, which names each bad line and field."""
    models: dict[int, Model] = {}
    problems: list[str] = []
    columns = [*READERS]
    for number, line in enumerate(_lines(text), 1):
        try:
            if named := _heading(line):
                columns = named
            elif fields := _fields(line):
                models[number] = _model(fields, columns)
        except ValueError as error:
            problems += [f"{source}:{number}: {problem}" for problem in error.args]
        if len(models) > MAX_MODELS:
            raise UserError(f"{source}:{number}: a list may have at most {MAX_MODELS} models")
        if len(problems) >= _MOST_PROBLEMS:
            break
    if problems or not models:
        raise UserError("\n".join(problems) or f"{source} lists no model; a line is {COLUMNS}")
    return models


def dumps(models: Iterable[Model]) -> str:
    """Raises UserError for what a list cannot hold."""
    return "".join(f"{line}\n" for line in [f"# {COLUMNS}", *map(_line, models)])


def _is_whole(line: str) -> bool:
    return bool(_ENTRY.match(line)) and line.count(";") >= len(READERS) - 1


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.replace(_WIDE_SEMICOLON, ";"))


def _fields(line: str) -> list[str]:
    line = line.strip().lstrip("\N{BYTE ORDER MARK}")  # two files may have been joined
    if line.startswith(("#", '"#')) or line.lower()[:-1] == "sep=":
        return []
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"the line is longer than {_LONGEST_LINE:,} characters")
    if (comment := _LAST_COMMENT.search(line)) and line.count(";", 0, comment.start()) >= 8:
        line = line[: comment.start()]
    # A spreadsheet may have saved it with another separator.
    separator = next((each for each in ";\t," if each in line), ";")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    fields = [cell.strip() for cell in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _heading(line: str) -> list[str] | None:
    line = line.strip().lstrip("\N{BYTE ORDER MARK}")
    if comment := _COMMENT.match(line):
        line = '"' * line.startswith('"') + line[comment.end() : _LONGEST_LINE]
    return headings.columns_of(_fields(line), is_comment=bool(comment))


def _as_thousands(text: str) -> str | None:
    """The part of a list that may be one number, as `2,500` and `16,384` are and `8,256` is not."""
    for match in re.finditer(r"(?<![0-9])(?=([0-9]{1,3}),([1-9][0-9]{2})(?![0-9]))", text):
        first, second, whole = int(match[1]), int(match[2]), int(match[1] + match[2])
        is_likely = second.bit_count() > 1 and (first < 10 or whole % 512 == 0 or second == 500)
        before = re.findall(r"[0-9]{1,9}", text[: match.start()])[-1:]
        after = re.findall(r"[0-9]{1,9}", text[match.end(2) :])[:1]
        # In a list that rises, the neighbours tell.
        fits = int(before[0]) > first if before else not after or int(after[0]) > whole
        if is_likely and fits:
            return f"{first},{second}"
    return None


def _model(fields: list[str], columns: list[str]) -> Model:
    """A column that a heading added to ours has no name."""
    lacking = [name for name in columns[len(fields) :] if name]
    if lacking or len(fields) > len(columns):
        what = f"ends before {lacking[0]}" if lacking else "goes on after its last field"
        raise ValueError(f"the line {what}: it needs {COLUMNS}")
    values, problems, texts = {}, [], dict(zip(columns, fields, strict=False))
    for name, read in READERS.items():
        text = texts[name]
        try:
            values[name] = read(text)
        except ValueError as error:
            problems.append(f"{name} {error}")
        if isinstance(values.get(name), tuple) and (both := _as_thousands(text)):
            one, two = both.replace(",", ""), both.replace(",", ", ")
            problems.append(f"{name} has {both}: write {one} for one number, or {two} for two")
    if problems:
        raise ValueError(*problems)
    return Model(**values)


def _line(model: Model) -> str:
    if not isinstance(model.path, str):
        raise UserError(f"the path of {model.name} has a variable, which a list cannot hold")
    line = ";".join(_cells(model))
    try:
        (read_back,) = parse(line, model.name).values()
    except UserError as error:
        raise UserError(f"a list cannot hold {error}".replace(":1:", ":", 1)) from None
    if (read_back.name, read_back.path) != (model.name, model.path):
        raise UserError(f"a list cannot hold the name or path of {model.name} as it is")
    return line


def _cells(model: Model) -> Iterator[str]:
    yield from (model.name, str(model.path), str(model.tp))
    for counts in (model.batches, model.prompts, model.completions):
        text = ",".join(map(str, counts))
        yield text.replace(",", ", ") if _as_thousands(text) else text
    yield model.dtype or "auto"
    yield str(model.max_model_len or "auto")
    yield model.gpu_memory_utilization or _DEFAULT_SHARE
