"""On a real file system of 1 MB, mounted in a namespace of the test's own."""

import json
import subprocess

import pytest

from tests.support import MOETUI

pytestmark = pytest.mark.rig
SCRIPT = """
mkdir "$MOETUI_HOME" && mount -t tmpfs -o size=1m none "$MOETUI_HOME" || exit
"$0" run --wait -- bash -c 'head -c 2M /dev/zero; exit 7' > /dev/null
"$0" run -- true
"$0" jobs --json
"""


def test_a_job_that_fills_the_disk_keeps_its_status_and_the_next_is_refused():
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    command = ["unshare", "-rm", "bash", "-c", SCRIPT, MOETUI]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [(job["state"], job["exit_code"]) for job in json.loads(done.stdout)] == [("failed", 7)]
    assert "cannot create a job" in done.stderr
    assert "No space left on device" in done.stderr
