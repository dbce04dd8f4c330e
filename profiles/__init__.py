"""Profiles, and the actions on them. Private to moetui: no name in here is public."""

__all__: list[str] = []
