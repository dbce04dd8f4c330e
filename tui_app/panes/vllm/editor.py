"""The page of vLLM profiles."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from engines.errors import UserError
from engines.vllm.models import Model
from profiles.actions import gate
from profiles.actions.draft import Draft
from profiles.core.profile import Profile
from profiles.document.values import Key
from profiles.kinds.vllm import import_list, listing
from tui_app.panes.configure.importing import Importer
from tui_app.panes.kind_pane import KindProfiles
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Prompt, Waiting
from tui_app.widgets.keys import key
from tui_app.widgets.review import Review
from tui_app.widgets.saving import save_dialog

_WHAT = """\
Path of a model list, or of a script that benchmarks or serves with vLLM.
Nothing in it is run."""


class VllmProfiles(KindProfiles):
    BINDINGS = [
        key("i", "import", "import", "Import a model list, or a script that runs vLLM", first=True),
        key("a", "add", "add", "Add models, flags or environment variables"),
        key("V", "serve", "serve", "Serve the model under the cursor"),
        key(
            "B", "load_test", "load", "Serve the model under the cursor, and measure it under load"
        ),
        key("X", "remove_model", "remove", "Remove the model under the cursor", hint=False),
        key("E", "export_list", "list", "Export the models as a list", hint=False),
    ]
    OWN_ACTIONS = ("import", "add")

    async def action_import(self, path: str = "") -> None:
        await _ListImporter(self.app, self.editor.open, self).ask(path)

    async def action_add(self) -> None:
        from tui_app.widgets.text_prompt import TextPrompt  # its editor is slow to import

        def accept(typed: str) -> None:
            values = listing.parse_additions(typed, self.editor.profiles.draft.profile)
            self.editor.profiles.draft.set(values)
            self.editor.edited(next(iter(values)))

        await self.app.push_screen(TextPrompt("Add", listing.HOW_TO_ADD, accept))

    async def action_serve(self) -> None:
        await self._start("serve", "Serve")

    async def action_load_test(self) -> None:
        await self._start("load", "Load test")

    async def _start(self, mode: str, verb: str) -> None:
        model = self._model_here()
        sets = [f"mode={mode}", *([f"serve.model={model[1]}"] if model else [])]

        def review(profile: Profile) -> Dialog:
            title = f"{verb} from {profile.name}"
            return Review(title, lambda: gate.prepare(profile.overridden(sets, [])))

        await self.editor.with_profile(review)

    def action_remove_model(self) -> None:
        if not (model := self._model_here()):
            raise UserError("move to a field of the model that is to go")
        self.editor.profiles.draft.unset(model)
        self.editor.edited()
        self.tell(f"Removed model {model[1]}. u undoes it.")

    async def action_export_list(self) -> None:
        def ask(exported: tuple[str, Sequence[str]]) -> Dialog:
            text, left_out = exported
            about = "\n".join(["One model to a line.", *(f"But {note}." for note in left_out)])
            return save_dialog(self.app, "Export the models", about, "models.cfg", lambda: text)

        await self.editor.with_profile(
            lambda profile: Waiting("Reading the models", partial(listing.export, profile), ask)
        )

    def take_models(self, models: Sequence[Model], *, keep: bool) -> None:
        draft = self.editor.profiles.draft
        kept = [k for k in draft.profile.values if keep or not draft.owns(k)]
        values = listing.values_of(models, kept)
        draft.set(values, without=None if keep else ("model",))
        self.editor.edited(next(iter(values)))

    def _model_here(self) -> Key | None:
        field = self.editor.table.field
        return field.key[:2] if field and field.key[0] == "model" and field.key[2:] else None


@dataclass(frozen=True)
class _ListImporter(Importer):
    page: VllmProfiles

    async def ask(self, path: str = "") -> None:
        await self.app.push_screen(Prompt("Import", _WHAT, self._typed, path))

    def _read(self, path: Path, variables: dict[str, str]) -> Dialog:
        as_new = partial(super()._read, path, variables)

        def models() -> list[Model] | None:
            return [*import_list.models_of(path).values()] if import_list.is_one(path) else None

        return Waiting(f"Reading {path}", models, partial(self._offer, path, as_new))

    def _offer(
        self, path: Path, as_new: Callable[[], Dialog], models: list[Model] | None
    ) -> Dialog:
        if models is None or (draft := self._editable()) is None:
            return as_new()
        take, name = partial(self.page.take_models, models), draft.path.stem
        choices = [
            Choice("Make a new profile of them", as_new),
            Choice(f"Add them to {name}", partial(take, keep=True)),
            Choice(f"Replace the models of {name}", partial(take, keep=False)),
        ]
        return Choose(f"Import {path.name}", f"Models in the list: {len(models)}", choices)

    def _editable(self) -> Draft | None:
        with suppress(UserError):
            draft = self.page.editor.profiles.draft
            return draft if draft.profile.kind.name == "vllm" else None
        return None
