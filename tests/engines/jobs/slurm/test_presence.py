"""Whether a distribution's sbatch, in /usr/bin, has a cluster behind it."""

import pytest

from engines.errors import UserError
from engines.jobs.slurm import client


@pytest.fixture(autouse=True)
def only_the_client(monkeypatch):
    monkeypatch.delenv("SLURM_CONF")
    monkeypatch.setattr(client.shutil, "which", lambda _: "/usr/bin/sbatch")
    monkeypatch.setattr(client, "_USUAL_CONFIGURATIONS", [])
    client._is_found_by_dns.cache_clear()
    yield
    client._is_found_by_dns.cache_clear()


def no_controller(*words, **options):
    raise UserError("scontrol: fatal: Could not establish a configuration source")


def test_a_client_alone_is_no_cluster(monkeypatch):
    monkeypatch.setattr(client, "call", no_controller)
    assert not client.is_present()


def test_a_configless_cluster_that_a_variable_names(monkeypatch):
    monkeypatch.setattr(client, "call", no_controller)
    monkeypatch.setenv("SLURM_CONF_SERVER", "controller:6817")
    assert client.is_present()


def test_a_configless_cluster_that_dns_names(monkeypatch):
    monkeypatch.setattr(client, "call", lambda *_, **__: "Slurmctld(primary) at ctl is UP\n")
    assert client.is_present()
