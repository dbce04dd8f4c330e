"""Headless engines. Private to moetui, but for the names that `engines.dts` exports."""

import time

__all__: list[str] = []

LOADED_AT = time.time()  # a file that has changed since may not be the code that is running
