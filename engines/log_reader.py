"""Reads a log that may be of any kind, with every kind's reader."""

from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from engines.dts import log_reader as dts
from engines.dts.log_reader import DtsReader
from engines.jobs.log_sweep import SweepLog
from engines.logs.alerts import Losses
from engines.logs.failure import Steps
from engines.logs.needles import Needles, line_end
from engines.logs.pace import Pace
from engines.logs.reading import Chart, ExpertLoad, Progress, Reader
from engines.megatron import log_reader as training
from engines.megatron.log_reader import TrainingReader
from engines.prefetch import log_reader as prefetch
from engines.prefetch.log_reader import PrefetchReader
from engines.vllm import log_reader as vllm
from engines.vllm.log_reader import VllmReader

_KINDS = (vllm, dts, prefetch)
_OTHERS = Needles(*sorted({each for kind in _KINDS for each in kind.NEEDLES.literals}))
_EVERY_NEEDLE = Needles(*training.NEEDLES.literals, *_OTHERS.literals)


@dataclass(kw_only=True)
class AnyReader:
    """Another kind's reader is one more field, and its module is in `_KINDS`."""

    keep_rows: bool
    training: TrainingReader = field(default_factory=partial(TrainingReader, keep_rows=False))
    vllm: VllmReader = field(default_factory=partial(VllmReader, keep_rows=False))
    prefetch: PrefetchReader = field(default_factory=partial(PrefetchReader, keep_rows=False))
    dts: DtsReader = field(default_factory=partial(DtsReader, keep_rows=False))

    def __post_init__(self) -> None:
        readers = [getattr(self, each.name) for each in fields(self)[1:]]
        for reader in readers:
            reader.keep_rows = self.keep_rows
        self._readers: list[Reader] = readers

    @property
    def progress(self) -> Progress | None:
        return next(filter(None, (reader.progress for reader in self._readers)), None)

    @property
    def charts(self) -> list[Chart]:
        return [chart for reader in self._readers for chart in reader.charts]

    @property
    def expert_load(self) -> ExpertLoad | None:
        return self.training.expert_load

    @property
    def pace(self) -> Pace:
        return self.training.pace

    @property
    def losses(self) -> Losses:
        return self.training.losses

    @property
    def sweep(self) -> SweepLog:
        return self.vllm.sweep

    def feed(self, offset: int, block: bytes) -> Steps:
        """Once a log has shown training, only its iterations prove that an error was survived."""
        trained, found = self.training.feed_and_find(offset, block, _EVERY_NEEDLE)
        if not _OTHERS.are_in(b"\n".join(block[at : line_end(block, at)] for at in found)):
            return trained  # so a training log is gone through once, and not once for each kind
        others = [reader.feed(offset, block) for reader in self._readers[1:]]
        if self.training.steps_seen:
            return trained
        return replace(trained, good=sorted(start for steps in others for start in steps.good))

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        every = (reader.tables() for reader in self._readers[1:])
        others = {name: rows for tables in every for name, rows in tables.items() if rows}
        return {**self.training.tables(), **others}
