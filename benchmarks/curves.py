"""A zoom of the plots, on a long run against a short one."""

import asyncio
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.result import Result
from engines.jobs import external
from tui_app.app import Dashboard
from tui_app.panes.jobs.curves import CurveBoard

_ZOOMS = 3  # in, and as many out


def plot_zoom() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        short, long = (asyncio.run(_zoom_ms(Path(folder), steps)) for steps in (1000, 1_000_000))
    yield Result("zoom, a million steps", long, "ms", 1.5, short)


async def _zoom_ms(folder: Path, steps: int) -> float:
    """Processor time from the key until the screen is drawn."""
    log, chance = folder / f"{steps}.log", random.Random(0)
    with log.open("w") as file:
        file.writelines(
            f" iteration {n:8d}/{steps:8d} | elapsed time per iteration (ms):"
            f" {chance.gauss(5000, 50):.1f} | learning rate: {n / steps:.6E} | global batch size: 8"
            f" | lm loss: {2 + 9 / n**0.4 + chance.gauss(0, 0.02):.6E}"
            f" | grad norm: {0.2 + chance.expovariate(50):.3f} |\n"
            for n in range(1, steps + 1)
        )
    async with Dashboard(None, watched=external.of_log(log)).run_test(size=(160, 48)) as pilot:
        while not (boards := pilot.app.query(CurveBoard)) or not boards.first().runs:
            await pilot.pause(0.1)
        boards.first().focus()
        while not boards.first().is_exact:
            await pilot.pause(0.1)
        await pilot.pause(2)
        times = []
        for key in (["plus"] * _ZOOMS + ["minus"] * _ZOOMS) * 3:
            began = time.process_time()
            await pilot.press(key)
            await pilot.pause()
            times.append(1000 * (time.process_time() - began))
    return median(times)
