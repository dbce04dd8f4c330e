"""Reads a Megatron checkout without running it."""
