"""Throughput sweeps and servers, with the user's own vLLM."""
