"""Ends a run early and in step on all ranks, so that it can save first."""

import signal
import time

import torch

from engines.megatron.args import MegatronArgs


class Leaving:
    def __init__(self, args: MegatronArgs, device: torch.device) -> None:
        self._device, self._is_signalled = device, False
        minutes = args.exit_duration_in_mins
        self._deadline = time.monotonic() + 60 * minutes if minutes else None
        self._may_leave = args.exit_signal_handler or self._deadline is not None
        if args.exit_signal_handler:
            signal.signal(signal.SIGTERM, self._note_signal)

    def _note_signal(self, *_: object) -> None:
        self._is_signalled = True

    def is_due(self) -> bool:
        """Collective: true on every rank once it is true on any."""
        if not self._may_leave:
            return False
        is_late = self._deadline is not None and time.monotonic() > self._deadline
        votes = torch.tensor([int(self._is_signalled or is_late)], device=self._device)
        torch.distributed.all_reduce(votes)
        return bool(votes.item())
