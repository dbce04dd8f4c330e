"""Makes the README's recording from the real dashboard: `python docs/record.py`.

It needs tmux, Pillow and the font DejaVu Sans Mono. Waits are played faster than they ran.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

COLUMNS, ROWS, CELL_W, CELL_H = 104, 30, 9, 18
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
FONTS = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 15) for weight in ("", "-Bold")]
# The keys, what they must bring on screen, and the seconds for which that is shown.
SCENES = [
    ("", "no errors", 2.5),
    ("/ num-experts Enter Escape", "> +num-experts", 1),
    ("Enter 5 Enter", "not divisible", 3),
    ("Enter 8 Enter", "no errors", 1.5),
    ("a guard.on_stall=restart Space guard.stall_s=10 Enter", "> +stall_s", 2),
    ("r", "--num-experts 8", 3),
    ("Enter", "is stuck", 4),
    ("", "succeeded", 2),
    ("J", "useful", 5),
]


def draw(screen: str) -> Image.Image:
    image = Image.new("RGB", (COLUMNS * CELL_W, ROWS * CELL_H))
    pen, x, y = ImageDraw.Draw(image), 0, 0
    for text, style, _ in Text.from_ansi(screen).render(Console()):
        style = style or Style()
        ink = style.color.get_truecolor(MONOKAI) if style.color else MONOKAI.foreground_color
        paper = style.bgcolor.get_truecolor(MONOKAI, False) if style.bgcolor else (0, 0, 0)
        ink, paper = (paper, ink) if style.reverse else (ink, paper)
        for char in text:
            if char == "\n":
                x, y = 0, y + CELL_H
                continue
            pen.rectangle([x, y, x + CELL_W, y + CELL_H], fill=paper)
            if 0 <= (dots := ord(char) - 0x2800) < 256:  # the font has no braille
                for bit, (column, row) in enumerate(BRAILLE_DOTS):
                    left, top = x + 1 + column * 4, y + 1 + row * 4.5
                    if dots >> bit & 1:
                        pen.ellipse([left, top, left + 2, top + 2], fill=ink)
            else:
                pen.text((x, y), char, fill=ink, font=FONTS[bool(style.bold)])
            x += CELL_W
    return image


def record(folder: Path) -> list[tuple[str, float]]:
    def tmux(*words: str) -> str:
        command = ["tmux", "-u", "-S", folder / "tmux", "-f", os.devnull, *words]
        return subprocess.check_output(command, encoding="utf-8")

    # Through a link, so that no screen shows where moetui is installed.
    (folder / "env").symlink_to(sys.prefix)
    os.environ["PATH"] = f"{folder}/env/bin:{os.environ['PATH']}"
    os.environ |= {"MOETUI_HOME": str(folder), "FAULT": "hang", "COLORTERM": "truecolor"}
    subprocess.run(["moetui", "example", folder], check=True)
    script = folder / "train.sh"
    script.write_text(re.sub("(?m)^PYTHON=.*", "PYTHON=python", script.read_text()))
    tmux("new", "-d", "-c", str(folder), f"-x{COLUMNS}", f"-y{ROWS}", "moetui train.sh")
    frames = []
    try:
        for keys, wanted, seconds in SCENES:
            for key in keys.split():
                tmux("send-keys", key)
                time.sleep(0.3)
            deadline = time.monotonic() + 180
            while not re.search(wanted, plain := tmux("capture-pane", "-p")):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{wanted!r} never came:\n{plain}")
                if "Loss  " in plain:
                    frames.append((tmux("capture-pane", "-peN"), 0.25))
                time.sleep(1)
            time.sleep(0.7)
            frames.append((tmux("capture-pane", "-peN"), seconds))
    finally:
        tmux("kill-server")
    return frames


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="demo-", dir="/tmp") as home:
        screens, seconds = zip(*record(Path(home)), strict=True)
    first, *others = map(draw, screens)
    target, durations = Path(__file__).with_name("demo.gif"), [1000 * each for each in seconds]
    first.save(target, save_all=True, append_images=others, duration=durations, loop=0)
