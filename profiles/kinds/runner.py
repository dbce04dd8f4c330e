"""What a kind's own module supplies, as `RUNNER`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from engines.jobs.words import Word
from profiles.schema import Spec

if TYPE_CHECKING:
    from engines.logs.reading import ReaderFactory
    from profiles.kinds.train.spec import TrainSpec
    from profiles.profile import Profile


@dataclass(frozen=True)
class Outline:
    """What `moetui check` tells of a launch that is not training."""

    world_size: int = 1
    script: Word | None = None
    args: Sequence[Word] = ()
    summary: str = ""
    findings: Sequence[Finding] = ()  # from the files that it names, wherever it will run


@dataclass(frozen=True)
class Runner:
    spec: type[Spec]
    plan: Callable[[Any], JobPlan]  # these three take an instance of `spec`
    check: Callable[[Any], list[Finding]]  # quick enough for every edit
    preflight: Callable[[Any], list[Finding]]  # looks at this machine, so only before a launch
    reader: "ReaderFactory"
    outline: Callable[[Any], Outline] = lambda _: Outline()
    summary: Callable[[Any], str] = lambda _: ""  # one line, quick enough for every edit
    training: Callable[[Any], "TrainSpec | None"] = lambda _: None  # its launch of Megatron
    shown: Callable[["Profile"], "Profile"] = lambda profile: profile
    export: Callable[[Any], str] | None = None  # if not the plan's script, which then is not quick
