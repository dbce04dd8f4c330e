import os
import re
import subprocess
from pathlib import Path

import pytest

from profiles import actions, profile
from tests.support import MOETUI

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["README.md", "docs/profiles.md", "docs/slurm.md"])
def test_example_profiles_have_no_findings(page):
    for text in blocks(page, "toml"):
        Path("example.toml").write_text(text)
        assert actions.check(profile.load("example.toml")) == []


def test_example_commands_run():
    env = os.environ | {"PATH": f"{Path(MOETUI).parent}:{os.environ['PATH']}"}
    for script in blocks("docs/command-line.md", "sh"):
        done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
