"""Declares a setting once: its type, default and help stand together in the kind's model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

import pydantic

from engines.jobs.words import Expand
from profiles.document.fields import Entry, Field

_ENTRIES: dict[object, Entry] = {Expand: "word", bool: "switch", int: "integer", float: "real"}


def setting(
    help: str, default: Any = ..., *, shown: dict[str, Any] | None = None, **limits: Any
) -> Any:
    """`limits` are pydantic's. `shown` overrides parts of the `Field` that is made of this."""
    return pydantic.Field(default, description=help, json_schema_extra=shown, **limits)


def fields_of(model: type[pydantic.BaseModel], table: str, group: str) -> Iterator[Field]:
    """Of each `setting` in the model. `table` is empty for those at the top of a profile."""
    for name, info in model.model_fields.items():
        if info.description:
            types = [*_types(info.annotation)]
            entry: Entry = next((_ENTRIES[each] for each in _ENTRIES if each in types), "text")
            choices = get_args(info.annotation) if get_origin(info.annotation) is Literal else ()
            if get_origin(info.annotation) in (list, tuple):
                entry = "counts" if entry == "integer" else "words"
            default = "" if info.is_required() or info.default in (None, [], ()) else info.default
            text = str(default).lower() if entry == "switch" else str(default)
            key = (table, name) if table else (name,)
            shown: Any = info.json_schema_extra or {}
            yield replace(Field(key, group, entry, info.description, text, choices), **shown)


def _types(annotation: object) -> Iterator[object]:
    yield annotation
    for inner in get_args(annotation):
        yield from _types(inner)
