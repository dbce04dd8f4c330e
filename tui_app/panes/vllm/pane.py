"""The two pages of the vLLM pane."""

from profiles.core.registry import VLLM
from tui_app.panes.kind_pane import KindPane
from tui_app.panes.vllm.editor import VllmProfiles
from tui_app.panes.vllm.runs import VllmRuns


class VllmPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = VLLM, "vllm-sweep", VllmProfiles, VllmRuns
