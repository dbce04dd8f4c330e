"""Megatron's log."""
