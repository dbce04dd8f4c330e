"""Megatron: its flags, its log, and a trainer built on Megatron-Core."""
