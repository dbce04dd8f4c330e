"""A log's iterations a batch at a time, so that a million need no more memory than a thousand."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from engines.errors import UserError
from engines.logs.formats import registry
from engines.logs.scan import LogScan

Batch = list[dict[str, Any]]
_BATCH = 1 << 20  # bytes of log


def batches(scan: LogScan, *, finished: bool) -> Iterator[Batch]:
    """`scan` keeps rows. Each batch is taken out of it, and none is empty."""
    has_more, has_begun = True, False
    while has_more:
        parser = scan.parser
        has_more = scan.advance(finished=finished, limit=_BATCH)
        if has_begun and scan.parser is not parser:
            raise UserError(f"{scan.path} was replaced while it was being read: try again")
        if rows := scan.parser.tables()["iterations"]:
            batch, rows[:], has_begun = rows[:], [], True
            yield batch


def columns(scans: Iterable[LogScan]) -> list[str]:
    """Of logs that have been read. A heading has to name even a field that only comes late."""
    trainers = filter(None, (registry.trainer_of(scan.parser) for scan in scans))
    names = (name for trainer in trainers for name in trainer.columns)
    return [*dict.fromkeys(["iteration", "loss", "step_s", *names])]


def write_csv(batch: Batch, names: Sequence[str], file: TextIO) -> None:
    """Every cell is a number, so none can be read as a formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(map(row.get, names) for row in batch)
