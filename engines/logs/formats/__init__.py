"""Parsers of what trainers and sweeps print."""
