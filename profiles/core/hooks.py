"""What a kind supplies, as `HOOKS` in its `hooks.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from engines.jobs.words import Word
from profiles.core.schema import Spec

if TYPE_CHECKING:
    from profiles.core.profile import Profile
    from profiles.importing.results import Import
    from profiles.kinds.train.spec import TrainSpec


@dataclass(frozen=True)
class LaunchSummary:
    """What `moetui check` tells of a launch that is not training."""

    world_size: int = 1
    script: Word | None = None
    args: Sequence[Word] = ()
    summary: str = ""
    findings: Sequence[Finding] = ()  # from the files that it names, wherever it will run


@dataclass(frozen=True)
class KindHooks:
    spec: type[Spec]
    plan: Callable[[Any], JobPlan]  # these three take an instance of `spec`
    check: Callable[[Any], list[Finding]] = lambda _: []  # quick enough for every edit
    preflight: Callable[[Any], list[Finding]] = lambda _: []  # looks at this machine
    log_format: str | None = None  # without one, every format is tried
    describe: Callable[[Any], LaunchSummary] = lambda _: LaunchSummary()
    summary: Callable[[Any], str] = lambda _: ""  # one line, quick enough for every edit
    training: Callable[[Any], "TrainSpec | None"] = lambda _: None  # its launch of Megatron
    shown: Callable[["Profile"], "Profile"] = lambda profile: profile
    export: Callable[[Any], str] | None = None  # if not the plan's script, which then is not quick
    # For a kind that carries on by itself: the profile that continues the job with this folder.
    continued: Callable[["Profile", Path], "Profile"] | None = None
    # Gives None for a file that is not its own. Without one, an export carries the profile.
    importer: Callable[[Path, Mapping[str, str]], "Import | None"] | None = None
