"""The two pages of the vLLM pane."""

from profiles.kinds.vllm_keys import VLLM
from tui_app.panes.kind_pane import KindPane


class VllmPane(KindPane):
    KIND, EXAMPLE = VLLM, "vllm-sweep"
