"""The list of profiles, and the drafts that have been opened from it."""

from collections import Counter
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text
from textual import work

from engines.errors import UserError
from profiles.actions.draft import Draft
from profiles.document import store
from tui_app.panes.configure.drafts import Drafts
from tui_app.widgets.background import in_background
from tui_app.widgets.table import HEADING, LazyRows, Table
from tui_app.widgets.text import one_line

FIRST_PROFILE = store.BUNDLED / "tiny-moe.toml"
_HERE, _SAVED, _BUNDLED = "Your files", "Saved", "Bundled"
_NARROWEST, _WIDEST = 18, 44


class ProfileList(Table):
    """Folders are read in the background, and the list is drawn from what was last found."""

    def __init__(self, first: Path, drafts: Drafts | None = None) -> None:
        super().__init__(classes="panel")
        self.border_title = "Profiles"
        self._first = first
        self._opened = [first]  # also from outside the profiles folder
        self._found = [*_bundled()]
        self._offered: list[Path] = []  # scripts in the working folder
        self._gone: set[Path] = set()
        self._paths: dict[str, Path | None] = {}  # None for a heading
        self._titles: dict[Path, str] = {}
        self.drafts = drafts or Drafts()

    @property
    def path(self) -> Path:
        return Path(self.current) if self.current else self._first

    @property
    def draft(self) -> Draft:
        """Raises UserError if the file cannot be opened."""
        if self.path not in self.drafts.opened:
            self.drafts.opened[self.path] = Draft(self.path)
        return self.drafts.opened[self.path]

    def unsaved(self) -> list[Path]:
        return [path for path, draft in self.drafts.opened.items() if draft.is_changed]

    def open(self, path: Path, draft: Draft | None = None) -> None:
        self._opened.append(path)
        self._gone.discard(path)
        if draft:
            self.drafts.opened[path] = draft
        self.rescan()
        self.select(str(path))

    def offer(self, scripts: list[Path]) -> None:
        self._offered = scripts
        self._relist()

    def forget(self, path: Path, *, is_gone: bool = False) -> None:
        """Drop the draft, with any edits in it."""
        self.drafts.opened.pop(path, None)
        if is_gone:
            self._gone.add(path)
        self.rescan()

    def rescan(self) -> None:
        self._relist()
        self._scan()

    def redraw(self) -> None:
        paths, titles, unsaved, selected = self._paths, self._titles, self.unsaved(), self.path

        def cells(key: str) -> tuple[Text]:
            if (path := paths[key]) is None:
                return (Text(key.removeprefix(HEADING), "bold cyan"),)
            return (one_line("*" * (path in unsaved) + titles[path]),)

        is_first_drawing = self.current is None
        self.show([("", None)], LazyRows(paths, cells))
        if is_first_drawing:
            self.select(str(selected))

    async def take(self, found: list[Path]) -> None:
        """All the bundled and saved profiles, for a subclass to choose from."""
        self.list_only(found)

    def list_only(self, found: list[Path]) -> None:
        """And those that were opened."""
        if found != self._found:
            self._found = found
            self._relist()

    def others(self) -> list[Path]:
        """Listed wherever they are."""
        return [*self._opened, *self.drafts.opened]

    @work(group="scan", exclusive=True)
    async def _scan(self) -> None:
        found, gone = await in_background(partial(_look, self.others()))
        await self.take(found)
        if gone != self._gone:
            self._gone = gone
            self._relist()

    def _relist(self) -> None:
        gone = self._gone.difference(self.unsaved())
        groups: dict[str, list[Path]] = {_HERE: [], _SAVED: [], _BUNDLED: []}
        found = set(self._found)
        for path in dict.fromkeys([*self._found, *self._offered, *self.others()]):
            if path not in gone:
                own = _SAVED if path in found else _HERE
                groups[_BUNDLED if path.parent == store.BUNDLED else own].append(path)
        self._paths = {}
        for heading, paths in groups.items():
            self._paths |= {HEADING + heading: None} if paths else {}
            self._paths |= {str(path): path for path in paths}
        self._titles = {path: title_of(path) for paths in groups.values() for path in paths}
        counts = Counter(self._titles[path] for path in groups[_HERE])
        for path in groups[_HERE]:
            if counts[self._titles[path]] > 1:
                self._titles[path] = f"{path.parent.name}/{self._titles[path]}"
        longest = max(map(cell_len, self._titles.values()), default=0)
        self.styles.width = min(max(longest + 6, _NARROWEST), _WIDEST)
        self.redraw()


@cache
def _bundled() -> tuple[Path, ...]:
    """The first is selected at the start, with the user's own in sight above it."""
    return tuple(sorted(store.bundled(), key=lambda path: path != FIRST_PROFILE))


def _look(others: list[Path]) -> tuple[list[Path], set[Path]]:
    """The profiles that there are, and those of `others` that are no more."""
    found = [*_bundled()]
    with suppress(UserError):  # an unreadable home still leaves the bundled ones
        found += store.saved()
    return found, {path for path in set(others).difference(found) if not store.exists(path)}


def title_of(path: Path) -> str:
    """A script keeps its suffix, which tells it from a profile."""
    return path.stem if path.suffix.lower() == ".toml" else path.name
