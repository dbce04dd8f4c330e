"""Trainers that print a step as pairs, a dict or a line of JSON."""
