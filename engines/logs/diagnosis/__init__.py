"""Finds why a job failed, and what to try."""
