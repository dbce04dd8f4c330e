"""A profile's fields, grouped and searchable. One table, so that 200 fields cost as one."""

import re
from collections.abc import Iterable

from rich.text import Text

from engines.findings import Finding
from engines.jobs.words import Expand
from engines.masking import MASK, Masker, is_secret
from profiles.core.profile import Profile
from profiles.core.script_keys import is_written
from profiles.document.fields import Field
from profiles.document.values import as_text, dotted
from tui_app.widgets.table import HEADING, Rows, Table
from tui_app.widgets.text import SEVERITY_MARKS, one_line

_NAME_WIDTH = 20  # at least, for the groups' headings
_PLACES_AT = 7  # the column of the value, where it is short enough
_PLACE = re.compile(r"(?<= )\S+(:\d+)$")
_WIDE_GAP = re.compile(" {3,}(?=(edited, )?$)")
_GROUPS_FIRST = (
    "Unknown keys",
    "Profile",
    "Script inputs",
    "Launch",
    "sbatch options",
    "srun options",
    "torchrun options",
    "Environment",
)


class FieldTable(Table):
    def __init__(self) -> None:
        super().__init__()
        self.search = ""
        self.shows_all = False  # otherwise, of Megatron's flags only those that are set
        self._profile: Profile | None = None
        self._findings: list[Finding] = []
        self._fields: dict[str, Field] = {}

    @property
    def field(self) -> Field | None:
        return self._fields.get(self.current or "")

    @property
    def place(self) -> str | None:
        """Where a script sets the current field."""
        return self._profile.places.get(self.field.key) if self._profile and self.field else None

    @property
    def field_count(self) -> int:
        return len(self._fields)

    def present(self, profile: Profile | None, findings: Iterable[Finding] = ()) -> None:
        self._profile, self._findings = profile, list(findings)
        self.redraw()

    def redraw(self) -> None:
        listed = self._listed(self._profile) if self._profile else []
        self._fields = {dotted(field.key): field for field in listed}
        name_width = max((len(field.name) for field in listed), default=0) + 2
        self.show([("Field", max(name_width, _NAME_WIDTH)), ("Value", None)], self._cells(listed))

    def fitted(self, cell: Text, width: int) -> Text:
        """A place in a script keeps its line, and loses the start of its file's name."""
        excess, place = cell.cell_len - width, _PLACE.search(cell.plain)
        if excess <= 0 or not (place and self._profile and self._profile.places):
            return super().fitted(cell, width)
        if gap := _WIDE_GAP.search(cell.plain, 0, place.start()):  # alignment goes first
            end = gap.start() + max(2, len(gap[0]) - excess)
            return self.fitted(Text.assemble(cell[:end], cell[gap.end() :]), width)
        cut = min(place.start() + excess + 1, place.start(1))
        return super().fitted(Text.assemble(cell[: place.start()], ("…", "dim"), cell[cut:]), width)

    def select_best_match(self) -> None:
        wanted = _searchable(self.search).strip()
        values = self._profile.values if self._profile else {}
        by_fit = sorted(
            self._fields,
            key=lambda key: (
                _searchable(self._fields[key].name) != wanted,
                wanted not in _searchable(key),
                self._fields[key].key not in values,
            ),
        )
        self.select(next(iter(by_fit), None))

    def _listed(self, profile: Profile) -> list[Field]:
        flagged = {key for finding in self._findings for key in finding.keys}
        words = _searchable(self.search).split()

        def is_wanted(field: Field) -> bool:
            if words:
                about = _searchable(f"{dotted(field.key)} {field.group} {field.help}")
                return all(word in about for word in words)
            is_set = field.key in profile.values or dotted(field.key) in flagged
            if field.key[:2] in (("launch", "slurm"), ("launch", "srun")):
                return is_set or str(profile.values.get(("launch", "backend"))).lower() == "slurm"
            is_usual = field.key[0] not in ("megatron", "simulator") and not profile.is_a_scripts
            return self.shows_all or is_set or is_usual

        every = profile.kind_or_default.fields_of(profile.values)
        own = [field.group for field in every if field.group not in _GROUPS_FIRST]
        at = 2 if profile.kind_or_default.leads_with_its_own else len(_GROUPS_FIRST)
        groups = {g: n for n, g in enumerate([*_GROUPS_FIRST[:at], *own, *_GROUPS_FIRST[at:]])}
        return sorted(filter(is_wanted, every), key=lambda field: groups[field.group])

    def _cells(self, listed: list[Field]) -> Rows:
        if self._profile is None:
            return {}
        mask = self._profile.masker()
        # Errors come first in the list, so they win over a warning on the same key.
        marks = {k: SEVERITY_MARKS[f.severity] for f in reversed(self._findings) for k in f.keys}
        rows: Rows = {}
        for field in listed:
            rows.setdefault(HEADING + field.group, (Text(field.group, "bold cyan"), Text()))
            label = Text.assemble(marks.get(dotted(field.key), " "), " ", one_line(field.name))
            rows[dotted(field.key)] = label, _value(self._profile, field, mask)
        return rows


def _value(profile: Profile, field: Field, mask: Masker) -> Text:
    if field.key not in profile.values:
        return one_line(f"({field.default or 'unset'})", "dim")
    value, origin = profile.values[field.key], profile.origins.get(field.key)
    is_the_scripts = origin is None and isinstance(value, Expand)
    text = as_text(value) if is_the_scripts else field.show(value)
    shown = Text.assemble(one_line(MASK if is_secret(field.name) else mask(text) or '""', "bold"))
    place, gap = profile.places.get(field.key), " " * max(2, _PLACES_AT - shown.cell_len)
    if origin and origin is not profile.own:
        shown.append(one_line(f" from {origin.path.stem}", "dim italic"))
    elif origin and profile.places and is_written(field.key):
        shown.append(one_line(f"{gap}edited{f', {place}' if place else ''}", "italic yellow"))
    elif place:
        shown.append(one_line(gap + place, "dim"))
    return shown


def _searchable(text: str) -> str:
    return text.lower().replace("_", " ").replace("-", " ")
