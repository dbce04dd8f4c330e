"""Headless engines. Private to moetui, but for the names that `engines.dts` exports."""

__all__: list[str] = []
