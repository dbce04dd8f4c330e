"""The last look before a launch: the exact script, and what was found."""

import asyncio
from collections.abc import Callable

from textual.app import ComposeResult
from textual.message import Message

from engines.errors import UserError
from engines.jobs.job import Job
from profiles.actions import gate
from profiles.actions.gate import LaunchRequest
from tui_app.widgets import clipboard
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Dialog
from tui_app.widgets.keys import Scroller, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.text import diff_text, findings_text, literal

_REFUSALS: dict[type[UserError], str] = {
    gate.Blocked: "Not launched: fix the errors, or press ! to launch anyway.",
    gate.NeedsConsent: "This is a login node. Press ! to run it here all the same.",
}


class Launched(Message):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job


class Review(Dialog):
    DEFAULT_CLASSES = "long"
    DEFAULT_CSS = "Review #findings { display: none; margin-bottom: 1; }"
    BINDINGS = [
        key("enter", "launch(False)", "launch"),
        key("exclamation_mark", "launch(True)", "launch anyway"),
        key("y", "copy", "copy"),
    ]

    def __init__(self, title: str, prepare: Callable[[], LaunchRequest]) -> None:
        super().__init__(title)
        self._make = prepare
        self._request: LaunchRequest | None = None
        self._checked = asyncio.Event()
        self._is_launching = False

    def body(self) -> ComposeResult:
        with Scroller():
            yield Paragraph(id="findings")
            yield Paragraph("Checking…", id="script")

    def on_mount(self) -> None:
        self.run_worker(self._prepare())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        request = self._request
        is_blocked = request is not None and (request.is_blocked or request.burdens_the_login_node)
        return not self._is_launching and (is_blocked or parameters != (True,))

    def action_launch(self, force: bool) -> None:
        self._is_launching = True
        self.run_worker(self._launch(force))

    def action_copy(self) -> None:
        if self._request:
            clipboard.copy(self.app, self._request.script, "the script")

    async def _prepare(self) -> None:
        script, findings = (
            self.query_one("#script", Paragraph),
            self.query_one("#findings", Paragraph),
        )
        try:
            request = await in_background(self._make)
            mask = await in_background(request.profile.masker)
        except UserError as error:
            script.update(literal(f"✗ {error}", "red"))
        else:
            self._request = request
            changes = "".join(f"  {change}\n" for change in request.changes)
            preface = f"Changes:\n{changes}\n" if changes else ""
            script.update(diff_text(mask(preface + request.script)))
            findings.update(findings_text(request.findings, mask))
            findings.display = bool(request.findings)
            if request.is_blocked:
                self.complain("It has errors, so enter will not launch it.")
            self.refresh_bindings()
        self._checked.set()

    async def _launch(self, force: bool) -> None:
        await self._checked.wait()  # enter may come before the checks are done
        try:
            if self._request is None:
                raise UserError("Not launched: fix the profile first.")
            job = await asyncio.to_thread(gate.launch, self._request, force=force)
        except UserError as error:
            self._is_launching = False
            self.complain(_REFUSALS.get(type(error), str(error)))
        else:
            self.app.post_message(Launched(job))
            self.dismiss()
