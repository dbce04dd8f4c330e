import pytest

from engines.jobs import store
from profiles.actions import gate


def request(*words):
    return gate.prepare(gate.command_profile(words))


def test_errors_stop_a_launch_unless_it_is_forced():
    with pytest.raises(gate.Blocked, match="is not on PATH"):
        gate.launch(request("no-such-program"), on_login_node=True)
    assert store.list_jobs() == []
    assert store.wait(gate.launch(request("no-such-program"), force=True)).exit_code == 127


def test_a_login_node_needs_consent(slurm):
    heavy = request("python3", "-c", "")
    with pytest.raises(gate.NeedsConsent):
        gate.launch(heavy)
    assert store.list_jobs() == []
    assert store.wait(gate.launch(heavy, on_login_node=True)).state == "succeeded"
