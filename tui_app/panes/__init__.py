"""The panes. Each is a package whose `pane.py` holds one `Pane`."""
