"""The dashboard and the command line. Private to moetui: the `moetui` command is the interface."""

__all__: list[str] = []
