"""A simulator input, in TOML or JSON, as a simulation profile."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.shell import files
from profiles.core.profile import Profile, resolve
from profiles.core.registry import SIMULATION
from profiles.core.simulator_keys import TABLES
from profiles.document import document
from profiles.document.document import FORMAT
from profiles.document.values import Number, Value, Values, canonical, dotted
from profiles.importing.results import Import, Imported
from profiles.importing.writing import names_for


def read(path: Path, _variables: Mapping[str, str]) -> Import | None:
    """None if the file is something else. Raises UserError for one that is incomplete."""
    (name,) = names_for(path, 1)
    if path.suffix.lower() == ".toml":
        profile = resolve(document.read(path))
        if profile.kind is not SIMULATION:
            raise UserError(f"{path} is a profile already, so there is nothing to import")
    elif path.suffix.lower() == ".json" and (values := _of_json(path)) is not None:
        profile = Profile(str(path), values, {})
    else:
        return None
    head: Values = {("format",): Number(FORMAT), ("kind",): SIMULATION.name}
    profile = Profile(profile.name, head | profile.values, profile.origins, given_in=str(path))
    profile.spec()
    return Import([Imported(name, str(path), profile.values, "", (), {}, None, [])], [])


def _of_json(path: Path) -> Values | None:
    try:
        tables = json.loads(
            files.read_text(path), parse_int=Number, parse_float=Number, object_pairs_hook=_Pairs
        )
    except (json.JSONDecodeError, RecursionError):
        return None  # the reader of model configs says what is wrong with it
    if not isinstance(tables, _Pairs):
        return None
    if len({canonical((name,))[0] for name, v in tables if isinstance(v, _Pairs)} & {*TABLES}) < 2:
        return None
    values: Values = {}
    for table, entries in tables:
        pairs = entries if isinstance(entries, _Pairs) else [(None, entries)]
        for name, value in pairs:
            key = canonical((table,) if name is None else (table, name))
            if key in values:
                raise UserError(f"{path}: {dotted(key)} is given twice")
            if value is not None:
                values[key] = _value(value)
    return values


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, with any key that is repeated."""


def _value(value: Any) -> Value:
    return value if isinstance(value, bool | str) else json.dumps(value)[:100]
