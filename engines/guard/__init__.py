"""The guard's parts: its journal, its rules, and what it makes of the probe's answers.

`profiles/actions/guarding` puts them together, since a restart has to pass the launch gate.
"""
