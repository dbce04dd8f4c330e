"""What moetui is measured against: `python baselines.py app` or `python baselines.py table`."""

import sys

from textual.app import App, ComposeResult

READY = "baseline-ready"


class BareApp(App[None]):
    def compose(self) -> ComposeResult:
        from textual.widgets import Static

        yield Static(READY)


class BareTable(App[None]):
    def compose(self) -> ComposeResult:
        from textual.widgets import DataTable

        table: DataTable[str] = DataTable(cursor_type="row")
        table.add_columns(READY, "value")
        table.add_rows((f"some-megatron-flag-{row}", str(row)) for row in range(200))
        yield table


if __name__ == "__main__":
    {"app": BareApp, "table": BareTable}[sys.argv[1]]().run()
