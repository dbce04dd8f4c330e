"""Runs jobs through Slurm, and asks its controller as little as possible."""
