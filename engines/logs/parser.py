"""What a log format provides."""

from typing import Any, ClassVar, Protocol

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.io.keywords import Keywords
from engines.logs.metrics.alerts import Losses
from engines.logs.metrics.charts import Chart, ExpertLoad, Progress
from engines.logs.metrics.timing import StepTiming

Row = dict[str, float | None]
Headings = dict[str, dict[str, str]]  # for each table, a heading for each key that text shows


class LogParser(Protocol):
    """Understands one format. It is a dataclass, so that its state can be cached."""

    keywords: ClassVar[Keywords]  # every line that it has a use for holds one
    headings: ClassVar[Headings]

    @property
    def progress(self) -> Progress | None: ...

    @property
    def charts(self) -> list[Chart]: ...

    @property
    def expert_load(self) -> ExpertLoad | None: ...

    @property
    def timing(self) -> StepTiming: ...

    @property
    def losses(self) -> Losses: ...

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        """Take whole lines, which start at `offset` of the log."""

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Rows for `moetui report`, by name. The caller may empty `iterations` as it goes."""


class ParserFactory(Protocol):
    def __call__(self, *, keep_rows: bool) -> LogParser: ...
