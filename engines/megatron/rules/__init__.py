"""Megatron's start-up checks, and advice on what it lets through.

Importing the package registers the rules of each of its modules.
"""

import importlib

# Causes come before their consequences, and findings are listed in this order.
_MODULES = """
    sizes parallel pipeline layout_string hybrid batch model experts router dispatch overlap
    recompute precision optimizer kernels graphs inputs pairs transformer_engine deepep
    advice environment versions no_effect
"""
for _name in _MODULES.split():
    importlib.import_module(f"{__name__}.{_name}")
