"""What judged a launch in Configure, and the key that asks it."""

import sys
from pathlib import Path

from tests.engines.megatron import checkouts
from tests.tui_app.cli.test_verdicts import script
from tests.tui_app.driving import dashboard


async def test_the_judge_is_shown_asked_and_changed():
    root = checkouts.write("fork", checks="assert args.seed != 13, 'no luck'")
    (root / "torch.py").write_text("raise ImportError")  # its import takes seconds
    name = script("--seed 13", f"export PYTHONPATH={root}", sys.executable)
    async with dashboard(Path(name).absolute()) as user:
        await user.sees("judged by Megatron 0.14")
        await user.press("Q")
        await user.sees("no luck")
        await user.press("escape")
        await user.edit("megatron_version", "0.10")
        await user.sees("judged by Megatron 0.10 (set by megatron_version")
