"""Headless engines. Private to moetui: no name in here is part of the public interface."""

__all__: list[str] = []
