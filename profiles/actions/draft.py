"""A profile being edited: its changes, their undoing, and saving them."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding, Fix
from profiles.core import splits
from profiles.core.profile import EXTENDS, Profile, merge, parents_of, resolve
from profiles.core.script_keys import SOURCE, is_the_scripts, is_written
from profiles.document import document, store
from profiles.document.document import Document
from profiles.document.values import Key, Values, dotted, dumps, parse_key


@dataclass(frozen=True)
class Edits:
    """All that it takes to open a draft again, in types that JSON has."""

    path: str
    text: str
    saved_text: str
    on_disk: str | None  # the file's bytes when it was read, as Latin-1
    is_for_a_script: bool


class Draft:
    """Opening raises UserError only if the file cannot be read; a wrong value is a finding.

    An edit reads no parent again, unless it names another. `refresh` does.
    """

    def __init__(self, path: Path, edits: Edits | None = None) -> None:
        self._document: Document
        self._undo: list[str] = []
        self._findings: list[Finding] | None = None
        self._parents: list[Document] = []
        if edits:
            self._resume(path, edits)
        else:
            self._adopt(document.of(path))

    @property
    def path(self) -> Path:
        return self._document.path

    @property
    def is_for_a_script(self) -> bool:
        """Whether it has no file of its own yet."""
        return self._document.is_for_a_script

    @property
    def is_changed(self) -> bool:
        return self._document.text != self._saved_text

    @property
    def edits(self) -> Edits:
        own = self._document
        on_disk = None if own.on_disk is None else own.on_disk.decode("latin-1")
        return Edits(str(own.path), own.text, self._saved_text, on_disk, own.is_for_a_script)

    @property
    def findings(self) -> list[Finding]:
        from profiles.actions import (
            checks,  # pydantic, which the first frame does without
        )

        if self._findings is None:
            self._findings = checks.check(self.profile)
        return self._findings

    def owns(self, key: Key) -> bool:
        return key in self._document.values

    def resolved(self) -> Profile:
        """With its parents as they are on disk now. Raises UserError if one cannot be read."""
        return resolve(self._document)

    def set(self, values: Values, *, without: Key | None = None) -> None:
        """One step for undo, however many values. An uneven split follows its sizes."""
        values = values | splits.following(self.profile.values | values, values)
        edited = self._document.without(without) if without else self._document
        tables = {key[:-1] for key in edited.values}
        new = {k: v for k, v in values.items() if k[2:] and k[:-1] not in tables}
        with suppress(UserError):  # value by value, a long model list would take minutes
            appended = replace(edited, text=f"{edited.text.rstrip()}\n\n{dumps(new)}")
            if len(new) > 1 and appended.values == edited.values | new:
                edited, values = appended, {k: v for k, v in values.items() if k not in new}
        for key, value in values.items():
            edited = edited.with_value(key, value)
        self._edit(edited)

    def apply(self, fix: Fix) -> None:
        """One step for undo."""
        edited = self._document
        for name, value in fix.items():
            key = parse_key(name)
            if value is not None:
                field = self.profile.kind.field(key)
                edited = edited.with_value(key, value if value is True else field.read(value))
                continue
            edited = edited.without(key)
            remaining = merge([edited, *self._parents])
            if self.profile.is_a_scripts and is_the_scripts(key):
                is_set = key in (remaining if self.owns(key) else self.profile).shown.values
                edited = edited.with_value(key, False) if is_set else edited
            elif key in remaining.values:
                if key[0] != "megatron":
                    raise UserError(f"{name} is inherited: remove it in the profile that sets it")
                edited = edited.with_value(key, False)
        self._edit(edited)

    def unset(self, key: Key) -> None:
        """An edit to a script is dropped, and what the script itself sets is taken away."""
        if key not in self.profile.values and key in self.profile.shown.values:
            if not is_the_scripts(key):
                raise UserError(f"{dotted(key)} follows from the script: it can only be changed")
            self.set({key: False})
            return
        if not self.owns(key) and key in self.profile.origins:
            parent = self.profile.origins[key].path.stem
            raise UserError(
                f"{dotted(key)} is inherited: override it here, or remove it in {parent}"
            )
        edited = self._document.without(key)
        if edited.text == self._document.text and any(
            k[: len(key)] == key for k in self.profile.values
        ):
            raise UserError(f"{dotted(key)} is inherited: remove it in the profile that sets it")
        self._edit(edited)

    def undo(self) -> list[Key]:
        """Returns the keys that changed back."""
        if not self._undo:
            raise UserError("there is nothing to undo")
        before = self._document.values
        self._show_edit(replace(self._document, text=self._undo.pop()))
        after = self._document.values
        return [key for key in before | after if before.get(key) != after.get(key)]

    def save(self, *, overwrite: bool = False) -> None:
        self._adopt(store.save(self._document, overwrite=overwrite))

    def save_copy(self, name: str) -> Path:
        """Write the text as it stands to a new profile, still extending the same parent."""
        copy = replace(self._document, path=store.path_for(name))
        parent = _parent(self._document)
        if parent and parent != _parent(copy):
            copy = copy.with_value(EXTENDS, str(parent))
        if self.owns(SOURCE.key) and copy.path.parent != self.path.parent:
            copy = copy.with_value(SOURCE.key, self.profile.values[SOURCE.key])
        return store.create(copy.path, copy.text).path

    def write_back(self) -> list[str]:
        """Puts the edits into the script's own files, and drops them here. Returns the files."""
        from profiles.kinds.script import writing

        written, edited = writing.write_back(self.resolved().spec()), self._document
        for key in [key for key in edited.values if is_written(key)]:
            edited = edited.without(key)
        self._show(edited)
        self._undo.clear()
        if edited.is_for_a_script and edited.values == document.of(self.path).values:
            self._saved_text = edited.text
        return written

    def rename(self, name: str) -> None:
        if children := extended_by(self.path):
            raise UserError(
                f"{', '.join(children)} would lose it as a parent: change extends there"
            )
        self._show(replace(self._document, path=store.rename(self.path, name)))

    def reload(self) -> None:
        """Take the file as it is now. Undo brings back what was here."""
        replaced = self._document.text
        self._adopt(document.of(self.path))
        if replaced != self._document.text:
            self._undo.append(replaced)

    def refresh(self) -> None:
        """Pick up changes made elsewhere, as far as that loses no edit."""
        current = self._document if self.is_changed else document.of(self.path)
        if current.on_disk != self._document.on_disk:
            self._adopt(current)
            self._undo.clear()  # or undo and save would quietly revert someone else's change
        else:
            self._show(self._document)  # a parent may have changed

    def copy(self) -> "Draft":
        """For another thread to work on."""
        twin = copy(self)
        twin._undo = [*self._undo]
        return twin

    def become(self, twin: "Draft") -> None:
        vars(self).update(vars(twin))

    def _resume(self, path: Path, edits: Edits) -> None:
        """Against the file as it was then, so that a save notices a change made since."""
        with suppress(UserError):
            if (now := document.of(path)).text == edits.text:  # they were saved after all
                self._adopt(now)
                return
        on_disk = None if edits.on_disk is None else edits.on_disk.encode("latin-1")
        self._show(Document(path, edits.text, on_disk, edits.is_for_a_script))
        self._saved_text = edits.saved_text
        self._undo.append(edits.saved_text)

    def _edit(self, edited: Document) -> None:
        previous = self._document.text
        if edited.text != previous:
            self._show_edit(edited)
            self._undo.append(previous)

    def _show_edit(self, edited: Document) -> None:
        if self._parents and edited.values.get(EXTENDS) == self._document.values.get(EXTENDS):
            self.profile = merge([edited, *self._parents])
            self._document, self._findings = edited, None
        else:
            self._show(edited)

    def _adopt(self, saved: Document) -> None:
        self._show(saved)
        self._saved_text = saved.text

    def _show(self, shown: Document) -> None:
        alone = merge([shown])  # raises for text that is not a profile, before anything changes
        self._document, self._findings = shown, None
        try:
            self._parents = parents_of(shown)
            self.profile = merge([shown, *self._parents])
        except UserError as error:
            self._parents, self.profile = [], alone
            self._findings = [Finding("error", "extends", str(error), EXTENDS)]


def extended_by(path: Path) -> list[str]:
    """The names of the profiles that extend this one, among those saved or beside it."""
    children = []
    for other in sorted({*store.saved(), *store.in_folder(path.parent)}):
        with suppress(UserError):
            if _parent(document.read(other)) == path:
                children.append(other.stem)
    return children


def _parent(child: Document) -> Path | None:
    reference = child.values.get(EXTENDS)
    with suppress(UserError):
        return store.find(reference, beside=child.path) if isinstance(reference, str) else None
    return None
