"""Curves, progress, step timing and alerts."""
