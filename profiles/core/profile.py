"""A profile with all that it inherits, and any overrides."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from engines import home
from engines.errors import UserError
from engines.findings import Finding
from engines.masking import Masker
from profiles.core import registry, splits
from profiles.core.kind import Kind
from profiles.core.script_keys import COPIES, SOURCE, is_the_scripts
from profiles.core.simulator_keys import is_an_input
from profiles.document import document, store
from profiles.document.document import FORMAT, Document
from profiles.document.values import Key, Number, Value, Values, as_text, dumps, parse_key

if TYPE_CHECKING:
    from engines.jobs.job import Job
    from profiles.core.schema import Spec

MAX_EXTENDS = 16
EXTENDS = ("extends",)
_MASKED_CHARACTERS = 1 << 20  # of a script


class InvalidProfile(UserError):
    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("\n".join(finding.message for finding in findings))
        self.findings = findings


@dataclass(frozen=True)
class Profile:
    name: str
    values: Values
    origins: dict[Key, Document]  # a value that was given on the command line has none
    own: Document | None = None  # the file itself, as against those it extends
    places: Mapping[Key, str] = field(default_factory=dict)  # where a script sets each value
    launch_number: int = 0  # which of a script's launches an estimate is for
    given_in: str = "--set"  # where the values without an origin come from

    @property
    def kind(self) -> Kind:
        name = self._kind_name
        if name not in registry.KINDS:
            known = ", ".join(registry.KINDS)
            message = f"{self.where(('kind',))}: kind is {name!r}, but this moetui runs {known}"
            raise InvalidProfile([Finding("error", "profile", message, ("kind",))])
        return registry.KINDS[name]

    @property
    def kind_or_default(self) -> Kind:
        """For showing a profile whose kind is wrong, so that it can be mended."""
        return registry.KINDS.get(self._kind_name, registry.TRAIN)

    @property
    def _kind_name(self) -> str:
        unnamed = registry.SIMULATION if is_an_input(self.values) else registry.TRAIN
        name = str(self.values.get(("kind",), unnamed.name)).strip().lower()
        return (
            registry.SCRIPT.name
            if name == registry.TRAIN.name and SOURCE.key in self.values
            else name
        )

    @property
    def is_a_scripts(self) -> bool:
        return self._kind_name == registry.SCRIPT.name

    @cached_property
    def shown(self) -> "Profile":
        """With the values that its script sets, if it has one that can be read."""
        with suppress(UserError):
            if self.is_a_scripts:
                return self.kind.hooks.shown(self)
        return self

    def spec(self) -> "Spec":
        """Raises InvalidProfile."""
        return self._spec

    @cached_property
    def _spec(self) -> "Spec":
        from profiles.core.validation import (
            validate,  # pydantic, which the first frame does without
        )

        return validate(self)

    def script(self) -> str:
        """The job as a standalone bash script. Raises UserError if it cannot be planned."""
        from engines.jobs import script  # the first frame does without it

        hooks = self.kind.hooks
        if hooks.export:
            return hooks.export(self.spec())
        return script.render(hooks.plan(self.spec()))

    def with_value(self, key: Key, value: Value) -> "Profile":
        origins = {other: origin for other, origin in self.origins.items() if other != key}
        return replace(self, values=self.values | {key: value}, origins=origins)

    def overridden(self, assignments: Iterable[str], removals: Iterable[str]) -> "Profile":
        """Apply `--unset KEY`, then `--set KEY=VALUE`. An uneven split follows its sizes."""
        profile, edited = self, []
        for text in removals:
            key = parse_key(text)
            edited.append(key)
            if self.is_a_scripts and is_the_scripts(key):
                profile = profile.with_value(key, False)
                continue
            kept = {k: value for k, value in profile.values.items() if k[: len(key)] != key}
            if len(kept) == len(profile.values) and not profile.kind.knows(key):
                raise UserError(f"--unset {text}: the profile has no such key")
            profile = replace(profile, values=kept)
        for assignment in assignments:
            name, equals, text = assignment.partition("=")
            key = parse_key(name)
            if not equals or not all(key):
                raise UserError(f"--set {name}: expected a dotted key, = and a value")
            if key in (EXTENDS, ("format",)):
                raise UserError(f"--set {name}: this can be changed only in the file")
            try:
                profile = profile.with_value(key, profile.kind.field(key).read(text))
            except UserError as error:
                raise UserError(f"--set {name}: {error}") from None
            edited.append(key)
        for key, value in splits.following(profile.values, edited).items():
            profile = profile.with_value(key, value)
        return profile

    def with_variables(self, variables: Mapping[str, str]) -> "Profile":
        """As `--var` gives them."""
        if variables and not self.is_a_scripts:
            raise UserError(f"--var is for a script, and {self.name} is a profile that has none")
        given: Values = {("vars", name): text for name, text in variables.items()}
        return replace(self, values=self.values | given)

    def snapshot(self, cwd: Path) -> str:
        """One file that gives the same job from anywhere."""
        head: Values = {("format",): Number(FORMAT), ("kind",): self.kind.name}
        rest = {key: value for key, value in self.values.items() if key not in (*head, EXTENDS)}
        return dumps(head | rest | {("launch", "cwd"): str(cwd)})

    def masker(self) -> Masker:
        """Hides this profile's secrets, and those of the environment that its job inherits."""
        return self._masker

    @cached_property
    def _masker(self) -> Masker:
        own = [(key[-1], as_text(value)) for key, value in self.values.items()]
        return Masker([*os.environ.items(), *own, *(("", text) for text in self._script_texts())])

    def _script_texts(self) -> Iterator[str]:
        if not self.is_a_scripts or self.places:  # with places, it has the script's values
            return
        copies, source = self.values.get(COPIES.key), self.values.get(SOURCE.key)
        for path in Path(str(copies)).rglob("*") if copies else [Path(str(source))]:
            with suppress(OSError, ValueError):
                if path.is_file():
                    with path.open(errors="replace") as file:
                        yield file.read(_MASKED_CHARACTERS)

    def where(self, key: Key) -> str:
        inside = next((full for full in self.values if full[: len(key)] == key), None)
        inside = key if key in self.values else inside
        if inside is None:
            return self.name
        return self.origins[inside].where(inside) if inside in self.origins else self.given_in


def load(reference: str) -> Profile:
    """A profile, or a script as a profile with no edits."""
    profile = resolve(document.of(store.find(reference)))
    if profile.own and profile.own.is_for_a_script and home.typed_path(reference).is_file():
        return profile.with_value(SOURCE.key, os.path.expanduser(reference))  # noqa: PTH111  # $0
    return profile


def profile_of(job: "Job") -> Profile:
    """As it was when the job was launched."""
    return replace(resolve(document.read(job.folder.snapshot)), name=job.name)


def kind_of(path: Path) -> Kind | None:
    """None if the file cannot be read as a profile."""
    with suppress(UserError):
        return resolve(document.of(path)).kind
    return None


def resolve(own: Document) -> Profile:
    return merge([own, *parents_of(own)])


def parents_of(own: Document) -> list[Document]:
    """Nearest first."""
    chain = [own]
    while (reference := chain[-1].values.get(EXTENDS)) is not None:
        where = chain[-1].where(EXTENDS)
        if not isinstance(reference, str) or "\0" in reference:
            raise UserError(f"{where}: extends must be the name or path of one profile")
        try:
            path = store.find(reference.strip(), beside=chain[-1].path)
        except UserError as error:
            raise UserError(f"{where}: cannot extend: {error}") from None
        names = " -> ".join([*(link.path.stem for link in chain), path.stem])
        if any(os.path.realpath(link.path) == os.path.realpath(path) for link in chain):
            raise UserError(f"{where}: extends goes in a circle: {names}")
        if len(chain) > MAX_EXTENDS:
            raise UserError(f"{where}: extends is nested more than {MAX_EXTENDS} deep")
        chain.append(document.read(path))
    return chain[1:]


def merge(chain: list[Document]) -> Profile:
    """Tables merge key by key, and the nearest profile in the chain wins."""
    origins = {key: link for link in reversed(chain) for key in link.values}
    values = {key: link.values[key] for key, link in origins.items()}
    for key in (SOURCE.key, COPIES.key):
        if isinstance(path := values.get(key), str) and "\0" not in path:
            values[key] = os.path.normpath(home.typed_path(path, origins[key].path.parent))
    return Profile(chain[0].path.stem, values, origins, chain[0])
