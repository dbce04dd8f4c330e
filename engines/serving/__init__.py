"""Predicts a vLLM server: whether it starts, what it holds, and how fast it answers."""
