"""The vLLM pane: sweeps and servers."""
