"""Looks inside a job's ranks.

`sitecustomize`, `rank`, `loopback` and `node` run in the user's interpreters, from Python 3.8 on.
They import the standard library alone, and are started by path or from a copy in the job's folder.
"""
