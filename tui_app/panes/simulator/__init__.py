"""The Simulator pane, and the predictions that other panes show."""
