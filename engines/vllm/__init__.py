"""Sweeps and servers of the user's own vLLM, which nothing here imports."""
