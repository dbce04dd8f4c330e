"""Experts streamed from disk in MLX: blob files, the workload, and its traces."""
