"""Reads a log that may be of any kind, with every kind's reader."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from engines.jobs.log_sweep import SweepLog
from engines.logs.alerts import Losses
from engines.logs.failure import Steps
from engines.logs.pace import Pace
from engines.logs.reading import Chart, ExpertLoad, Progress, Reader
from engines.megatron.log_reader import TrainingReader
from engines.vllm.log_reader import VllmReader


@dataclass(kw_only=True)
class AnyReader:
    """Another kind's reader is one more field."""

    keep_rows: bool
    training: TrainingReader = field(default_factory=partial(TrainingReader, keep_rows=False))
    vllm: VllmReader = field(default_factory=partial(VllmReader, keep_rows=False))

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
        trained, *others = (reader.feed(offset, block) for reader in self._readers)
        if self.training.steps_seen:
            return trained
        return Steps(sorted(start for steps in others for start in steps.good))

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        every = (reader.tables() for reader in self._readers[1:])
        others = {name: rows for tables in every for name, rows in tables.items() if rows}
        return {**self.training.tables(), **others}
