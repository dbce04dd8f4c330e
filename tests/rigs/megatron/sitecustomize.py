"""Gives Python 3.11 the two features of 3.12 that megatron-core 0.21 uses."""

import sys
import typing
import warnings

if sys.version_info < (3, 12):
    _warn = warnings.warn

    def warn(message, category=None, stacklevel=1, source=None, *, skip_file_prefixes=()):
        _warn(message, category, stacklevel + 1, source)

    warnings.warn = warn
    typing.override = lambda method: method
