"""Widgets that any pane can use."""
