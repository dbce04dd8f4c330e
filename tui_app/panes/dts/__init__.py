"""The pane of the distributed task scheduler."""
