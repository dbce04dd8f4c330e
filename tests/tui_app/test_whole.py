"""What holds in every pane."""

import importlib
import math
import pkgutil
import random
import re
import tempfile
import threading
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

import tui_app
from profiles.actions import gate
from profiles.document import store
from profiles.kinds.dts.monitoring import DtsMonitor
from tests import stored
from tests.support import MOETUI, finished, iteration_line, save_profile, shell
from tests.tui_app.driving import Terminal, dashboard
from tui_app.app import Dashboard
from tui_app.panes import TABS
from tui_app.panes.base import Pane
from tui_app.widgets.timeline import Timeline

SHOWN_ONCE_READY = {
    "Configure": "fits H100",
    "Jobs": "Loss  ─ train",
    "vLLM": "6 of 6 points",
    "DTS": "rank 1",
    "Prefetch": "callbacks",
    "Simulator": "tokens/s",
}
# Where a key has several labels, they are words for the same thing.
SYNONYMS = [
    {"continue", "resume"},
    {"finding", "cause"},
    {"run", "run again"},
    {"edit", "log", "open"},
    {"zoom", "enlarge"},
    {"pictures", "script", "views"},
    {"all flags", "view"},
    {"plots", "next part"},
    {"CSV", "Perfetto", "list"},
    {"delete", "delete all"},
    {"stop", "stop all"},
]


class Screens(SingleFileSnapshotExtension):
    file_extension, _write_mode = "txt", WriteMode.TEXT


def bindings():
    for found in pkgutil.walk_packages(tui_app.__path__, "tui_app."):
        for each in vars(importlib.import_module(found.name)).values():
            if isinstance(each, type) and issubclass(each, Pane | Timeline | Dashboard):
                yield from each.BINDINGS


@pytest.fixture
def lived_in(monkeypatch):
    """A home whose path is always as long, so that lines break in the same places."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home, monkeypatch.context() as patch:
        patch.setenv("MOETUI_HOME", home)
        patch.setenv("TZ", "UTC")
        patch.chdir(home)
        patch.setattr("profiles.kinds.train.planning.own_torchrun", lambda: None)  # its path shows
        patch.setattr("tui_app.job_words._HALF_A_YEAR_S", math.inf)  # or dates gain their year
        time.tzset()
        stored.restore(Path(home))
        yield home
    time.tzset()


@pytest.mark.parametrize("size", [(80, 24), (200, 60)], ids=["80x24", "200x60"])
@pytest.mark.parametrize("tab", TABS, ids=lambda tab: tab.title)
async def test_each_pane_looks_as_it_did(tab, size, lived_in, snapshot):
    """After a change that is meant, `pytest --snapshot-update` and a look at the diff."""
    expected = snapshot(extension_class=Screens)
    async with dashboard(store.BUNDLED / "mixtral-8x7b.toml", size=(120, 30)) as user:
        await user.until(lambda: user.app._feed.index.jobs)
        await user.press(tab.key)
        await user.sees(SHOWN_ONCE_READY[tab.title])
        await user.pilot.resize_terminal(*size)
        screen = await user.settled()
    lines = screen.replace(lived_in, stored.WRITTEN_IN).split("\n")
    assert "".join(f"{line.rstrip()}\n" for line in lines) == expected


async def test_a_runs_progress_does_not_wait_for_the_next_poll(home, monkeypatch):
    monkeypatch.setattr("tui_app.job_feed._IDLE_POLL_S", 1000)
    poll, may_look = DtsMonitor.poll, threading.Event()
    monkeypatch.setattr(DtsMonitor, "poll", lambda monitor: may_look.wait(60) and poll(monitor))
    stored.restore(home)
    async with dashboard() as user:
        await user.until(lambda: user.app._feed.index.jobs)
        await user.press("4")
        assert "7/7" not in await user.settled()
        may_look.set()
        await user.sees("7/7", timeout=20)


@pytest.mark.parametrize("setting", ["NO_COLOR=1", "TEXTUAL_THEME=textual-light"])
@pytest.mark.slow
def test_every_pane_is_drawn_without_colour_and_in_the_light_theme(setting, home):
    stored.restore(home)
    with Terminal("env", setting, MOETUI, "mixtral-8x7b", size=(200, 60)) as terminal:
        terminal.sees("fits H100")
        for key, text in zip("23456", ["Loss", "★", "rank 1", "callbacks", "MFU"], strict=True):
            terminal.type(key)
            terminal.sees_anew(text)
        terminal.type("q")
        assert terminal.ends() == 0
    colours = re.findall(rb"[34]8;5;(\d+)|[34]8;2;(\d+);(\d+);(\d+)", terminal.output)
    is_grey = all(int(n) in (16, *range(231, 256)) if n else r == g == b for n, r, g, b in colours)
    assert is_grey == (setting == "NO_COLOR=1")


def test_a_key_has_one_meaning():
    labels = defaultdict(set)
    for binding in bindings():
        if binding.tooltip:
            labels[binding.key].add(binding.description)
    assert len(labels) > 40
    assert {k: v for k, v in labels.items() if len(v) > 1 and v not in SYNONYMS} == {}


def test_whatever_the_hint_line_offers_is_in_the_help_and_the_palette():
    assert [each.action for each in bindings() if each.show and not each.tooltip] == []


@pytest.mark.parametrize("tab", TABS[1:-1], ids=lambda tab: tab.title)
async def test_a_page_without_jobs_says_what_to_do(tab):
    async with dashboard() as user:
        await user.press(tab.key, "t")
        await user.sees("yet. Press")


async def test_the_palette_does_what_a_key_does():
    async with dashboard() as user:
        await user.press("6", "colon", *"light theme")
        await user.sees("Switch between the dark and the light theme")
        await user.press("enter")
        await user.until(lambda: not user.app.current_theme.dark)


@pytest.mark.parametrize(
    ("seed", "size"),
    list(enumerate([(80, 24), (160, 48), (30, 8), (200, 60), (80, 24), (130, 38)])),
)
@pytest.mark.slow
async def test_random_keys_never_end_the_dashboard(seed, size, home, monkeypatch):
    stored.restore(home)
    finished(f"echo '{iteration_line(1)}{iteration_line(2, None)}KeyError: x'; exit 1")
    shell("sleep 100")
    save_profile("broken", "[")
    cheap = partial(gate.launch, gate.prepare(gate.command_profile(["true"])))
    monkeypatch.setattr(gate, "launch", lambda *_, **__: cheap())  # rather than hours of training
    keys = sorted({key for each in bindings() for key in each.key.split(",")} - {"q"})
    keys = [key for key in keys if not key.startswith("ctrl") and not key.isdigit()]
    keys += [*"jjkgGhl0", "tab", "tab", "pagedown", *["enter", "escape", "escape"] * 6]
    chance = random.Random(seed)
    async with dashboard(home / "profiles/train.toml", size) as user:
        for tab in chance.sample(TABS, len(TABS)):
            await user.press("escape", "escape", tab.key)
            for key in chance.choices(keys, k=25):
                await user.pilot.press(key)
        assert user.app.is_running
