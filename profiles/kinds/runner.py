"""What a kind's own module supplies, as `RUNNER`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from engines.logs.reading import ReaderFactory
from profiles.schema import Spec


@dataclass(frozen=True)
class Runner:
    spec: type[Spec]
    plan: Callable[[Any], JobPlan]  # these three take an instance of `spec`
    check: Callable[[Any], list[Finding]]  # quick enough for every edit
    preflight: Callable[[Any], list[Finding]]  # looks at this machine, so only before a launch
    reader: ReaderFactory
