"""The state of a search in the log on show: what is sought, and how far the search has got."""

import asyncio
from collections.abc import Callable

from textual.widget import Widget

from engines.errors import UserError
from engines.logs.view.searching.query import Matcher, Query
from engines.logs.view.searching.scan import Search
from engines.logs.view.searching.searcher import Searcher

_BURST_S = 0.01  # keys that arrive together start one search


class Finder:
    def __init__(self, owner: Widget, show: Callable[[int | None], None]) -> None:
        """`show` is called with the line found, or with None when only the status has changed."""
        self._owner, self._show = owner, show
        self.searcher = Searcher()
        self.query = Query("")
        self.matcher: Matcher | None = None  # set once the expression has proved to be quick
        self.status = ""
        self.is_running = False

    def start(self, search: Search) -> None:
        self.stop()
        self.is_running = True
        self._owner.run_worker(self._run(search), group="search")

    def stop(self) -> None:
        self._owner.workers.cancel_group(self._owner, "search")
        self.is_running, self.status = False, ""

    def clear(self) -> None:
        self.stop()
        self.query, self.matcher = Query("", self.query.is_regex), None

    async def _run(self, search: Search) -> None:
        await asyncio.sleep(_BURST_S)
        found = None
        try:
            matcher = Matcher(search.query)
            found = await self.searcher.find(search, self._progress)
        except UserError as error:
            self.matcher, self.status = None, f"✗ {error}"
        else:
            self.matcher = matcher
            if found is None:
                self.status = "✗ no match" + " in the lines shown" * bool(search.selection)
            elif found.went_round:
                self.status = f"wrapped to the {'end' if search.backwards else 'start'}"
            else:
                self.status = ""
        self.is_running = False
        self._show(found.offset if found else None)

    def _progress(self, share: float) -> None:
        self.status = f"searching {share:.0%} · esc stops"
        self._show(None)
