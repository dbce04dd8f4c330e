"""The panes. Another is a module here, and a line in `TABS`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tui_app.panes.base import Pane, PaneContext


@dataclass(frozen=True)
class Tab:
    key: str
    title: str
    kind: str = ""  # of the profiles and jobs that it shows
    pane: str = ""  # `module:Class`, below this package; loaded when it is first shown

    def load(self) -> Callable[["PaneContext", Path | None], "Pane"]:
        module, name = self.pane.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)  # type: ignore[no-any-return]


CONFIGURE = Tab("1", "Configure", pane="configure.pane:ConfigurePane")
JOBS = Tab("2", "Jobs", pane="jobs.pane:JobsPane")
TABS = (
    CONFIGURE,
    JOBS,
    Tab("3", "vLLM", "vllm", "vllm.pane:VllmPane"),
    Tab("4", "DTS", "dts", "dts.pane:DtsPane"),
    Tab("5", "Prefetch", "prefetch", "prefetch.pane:PrefetchPane"),
    Tab("6", "Simulator", "simulation", "simulator.pane:SimulatorPane"),
)


def tab_for(kind: str, otherwise: Tab) -> Tab:
    return next((tab for tab in TABS if kind and tab.kind == kind), otherwise)
