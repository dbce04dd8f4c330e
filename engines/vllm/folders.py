"""Result folders, ours or a plain script's: `<name>/<name>_tp<tp>.txt` and `.log`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from engines.errors import UserError, explained
from engines.logs.scan import LogScan
from engines.models import json_values
from engines.vllm.log_parser import VllmParser
from engines.vllm.results import Result

_FILE = re.compile(r"(?P<name>.+)_tp(?P<tp>[0-9]{1,9})\.(?:txt|json|log)", re.DOTALL)
_MOST_ENTRIES = 5000  # of one folder
_LARGEST_RESULT = 4 << 20


def holds_results(path: Path) -> bool:
    """Whether it is a folder or a result file, rather than a log."""
    with suppress(UserError):
        is_named_so = path.suffix != ".log" and _FILE.fullmatch(path.name)
        return bool(os.path.isdir(path) or is_named_so or any(_entries(path)))  # noqa: PTH112
    return False


def version(path: Path) -> list[tuple[Path, int, int]]:
    """Changes when `read` would give something else."""
    with explained(f"read {path}"):
        files = [file for each in _files(path) for file in (each, each.with_suffix(".log"))]
        found = [(file, file.stat()) for file in dict.fromkeys(files) if file.exists()]
        return [(file, status.st_size, status.st_mtime_ns) for file, status in found]


def read(path: Path) -> list[Result]:
    """Of a sweep's folder, one model's folder or one result file."""
    with explained(f"read {path}"):
        files = _files(path)
    by_stem: dict[Path, Path] = {}
    for file in files:
        if file.suffix != ".log" or file.with_suffix("") not in by_stem:
            by_stem[file.with_suffix("")] = file
    results = [result for file in by_stem.values() for result in _of_model(file)]
    if not results and (path / "job.json").is_file():
        raise UserError(f"{path} is a job's folder: name the job, as {path.resolve().name}")
    if not results:
        raise UserError(f"{path} holds no vLLM results, such as NAME/NAME_tp1.txt or .log")
    return results


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = _listed(path)
    below = [file for folder in inside if _is_of_a_model(folder) for file in _listed(folder)]
    return [file for file in (*inside, *below) if _FILE.fullmatch(file.name)]


def _listed(folder: Path) -> list[Path]:
    with suppress(PermissionError):
        return sorted(islice(folder.iterdir(), _MOST_ENTRIES))
    return []


def _is_of_a_model(folder: Path) -> bool:
    return not folder.name.startswith(".") and folder.is_dir()


def _of_model(file: Path) -> list[Result]:
    log, logged = file.with_suffix(".log"), []
    stored, fault = _stored(file)
    has_log = log.is_file() and os.access(log, os.R_OK)  # a sweep's logs are its owner's alone
    if file == log and not has_log:
        fault = f"cannot read {log.name}"
    if has_log:
        scan = LogScan(log, VllmParser, keep_rows=True)
        scan.advance(finished=True)
        assert isinstance(scan.parser, VllmParser)
        logged = scan.parser.results
        if not (logged or stored):
            failure = scan.failures.failure
            cause = failure.text.strip() if failure else fault or "the log has no result"
            logged = [
                Result(state="failed", cause=cause, offset=failure.offset if failure else None)
            ]
    if len(logged) == len(stored) == 1:
        logged = [replace(logged[0], batch=logged[0].batch or stored[0].batch)]
    results = max(logged, stored, key=_worth)
    if fault and (results is stored or not results):
        results = [*results, Result(state="missing", cause=fault)]
    named = _FILE.fullmatch(file.name)
    own: dict[str, Any] = {"model": named["name"], "tp": int(named["tp"])} if named else {}
    return [replace(result, **own, log=str(log) if has_log else "") for result in results]


def _stored(file: Path) -> tuple[list[Result], str]:
    """The points that can be read, and why any others cannot."""
    results: list[Result] = []
    if file.suffix == ".log":
        return results, ""
    try:
        for entry in _entries(file):
            results.append(_of_entry(entry))
    except UserError as error:
        return results, str(error)
    return results, "" if results else f"{file.name} holds no result"


def _worth(results: list[Result]) -> tuple[int, int]:
    return sum(result.state == "succeeded" for result in results), len(results)


def _entries(file: Path) -> Iterator[dict[str, Any]]:
    """One JSON object, a list of them, or several in a row. Raises UserError after the last
    point if there is anything else.
    """
    if file.suffix == ".log" or not os.path.isfile(file):  # noqa: PTH113
        return
    with explained(f"read {file}"), file.open("rb") as opened:
        text = opened.read(_LARGEST_RESULT).decode("utf-8-sig", errors="replace")
    decoder, at, others = json.JSONDecoder(), 0, 0
    try:
        while following := re.compile(r"\S").search(text, at):
            value, at = decoder.raw_decode(text, following.start())
            for entry in value if isinstance(value, list) else [value]:
                if isinstance(entry, dict) and _is_a_point(entry):
                    yield entry
                else:
                    others += 1
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise UserError(f"{file.name} is damaged: line {line} is not JSON") from None
    if others:
        raise UserError(f"{file.name} is damaged: an entry has no requests_per_second")


def _is_a_point(entry: dict[str, Any]) -> bool:
    has_failed = {"cause", "batch", "completion"} <= entry.keys()
    return has_failed or json_values.number(entry, "requests_per_second") is not None


def _of_entry(entry: dict[str, Any]) -> Result:
    number, count = partial(json_values.number, entry), partial(json_values.count, entry)
    path = str(entry.get("model") or entry.get("model_id") or "")
    return Result(
        path.rstrip("/").rpartition("/")[2] or None,
        count("tp"),
        count("batch", "num_requests"),
        count("prompt", "input_len"),
        count("completion", "output_len"),
        number("requests_per_second"),
        number("tokens_per_second"),
        number("output_tokens_per_second"),
        state="failed" if entry.get("cause") else "succeeded",
        cause=str(entry.get("cause") or ""),
    )
