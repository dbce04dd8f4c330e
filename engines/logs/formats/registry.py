"""The log formats. Another is a module with a `PARSER`, and a line here."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, TypeVar, cast

from engines.logs.diagnosis.failure import PLACES, StepOffsets
from engines.logs.formats.megatron.parser import MegatronParser
from engines.logs.formats.steps import StepParser
from engines.logs.io.cache import revive
from engines.logs.io.keywords import Keywords, line_end
from engines.logs.metrics.alerts import Losses
from engines.logs.metrics.charts import Chart, ExpertLoad, Progress
from engines.logs.metrics.timing import StepTiming
from engines.logs.parser import Headings, LogParser, ParserFactory

Parser = TypeVar("Parser")

# A format that shares its types with an engine lives with that engine.
FORMATS = {
    "megatron": "engines.logs.formats.megatron.parser",
    "vllm": "engines.vllm.log_parser",
    "prefetch": "engines.prefetch.log_parser",
    "dts": "engines.dts.log_parser",
    "pairs": "engines.logs.formats.pairs.parser",  # last, as it takes nearly any trainer's steps
}


def named(name: str | None) -> ParserFactory:
    """Without a name, the parser of every format."""
    parser: ParserFactory = (
        importlib.import_module(FORMATS[name]).PARSER if name else CombinedParser
    )
    return parser


def headings() -> Headings:
    return {name: keys for part in _every() for name, keys in part.headings.items()}


def part_of(parser: LogParser, wanted: Callable[..., Parser]) -> Parser | None:
    """`wanted` is a class, which may be abstract."""
    assert isinstance(wanted, type)
    parts = parser.parts if isinstance(parser, CombinedParser) else [parser]
    return cast("Parser | None", next((part for part in parts if isinstance(part, wanted)), None))


def trainer_of(parser: LogParser) -> StepParser | None:
    """The part that reads steps of training, if there is one."""
    trainer = parser.trainer if isinstance(parser, CombinedParser) else parser
    return trainer if isinstance(trainer, StepParser) else None


def revived(like: LogParser, saved: Any) -> LogParser:
    """Raises ValueError if what was saved does not fit."""
    if not isinstance(like, CombinedParser):
        return revive(type(like), saved)
    pairs = zip(like.parts, saved["parts"], strict=True)
    return replace(like, parts=[revived(*pair) for pair in pairs])


def _every(*, keep_rows: bool = False) -> list[LogParser]:
    return [named(name)(keep_rows=keep_rows) for name in FORMATS]


@cache
def _keywords(*kinds: type[LogParser]) -> Keywords:
    """With those that the search for a failure needs throughout, which spares it a pass."""
    every = [*(kind.keywords for kind in kinds), PLACES]
    return Keywords(*dict.fromkeys(word for keywords in every for word in keywords.literals))


@dataclass(kw_only=True)
class CombinedParser:
    """Megatron's parser goes through each block, and the others only if it finds their lines."""

    keywords: ClassVar[Keywords]
    headings: ClassVar[Headings] = {}
    keep_rows: bool
    parts: list[LogParser] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.parts = self.parts or _every(keep_rows=self.keep_rows)

    @property
    def trainer(self) -> LogParser:
        """The first that has seen a step of training, or else Megatron's."""
        training = (part for part in self.parts if isinstance(part, StepParser) and part.steps_seen)
        return next(training, self.parts[0])

    @property
    def progress(self) -> Progress | None:
        return next(filter(None, (part.progress for part in (self.trainer, *self.parts))), None)

    @property
    def charts(self) -> list[Chart]:
        return [chart for part in self._in_use for chart in part.charts]

    @property
    def _in_use(self) -> list[LogParser]:
        """A trainer's format rules out those listed after it, which then cost nothing."""
        trainer = self.trainer
        if not (isinstance(trainer, StepParser) and trainer.steps_seen):
            return self.parts
        after = next(at for at, part in enumerate(self.parts) if part is trainer) + 1
        return self.parts[:after] + [p for p in self.parts[after:] if not isinstance(p, StepParser)]

    @property
    def expert_load(self) -> ExpertLoad | None:
        return self.trainer.expert_load

    @property
    def timing(self) -> StepTiming:
        return self.trainer.timing

    @property
    def losses(self) -> Losses:
        return self.trainer.losses

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        """Once a log has shown training, only its iterations prove that an error was survived."""
        megatron = self.parts[0]
        assert isinstance(megatron, MegatronParser)
        first, found = megatron.feed_and_find(offset, block, _keywords(*map(type, self._in_use)))
        first = replace(first, marked=found)
        lines = b"\n".join(block[at : line_end(block, at)] for at in found)
        others = [part for part in self._in_use[1:] if part.keywords.are_in(lines)]
        every = [first, *(part.feed(offset, block) for part in others)]
        for part, steps in zip([megatron, *others], every, strict=True):
            if isinstance(part, StepParser) and part.steps_seen:
                return replace(steps, line_ends=first.line_ends, marked=found)
        if self.trainer is not megatron:
            return first
        return replace(first, good=sorted(start for steps in every for start in steps.good))

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        every = (part.tables() for part in self._in_use)
        filled = {name: rows for tables in every for name, rows in tables.items() if rows}
        own = self.trainer.tables()
        return own | filled | own
