"""What a sweep records, and when its finished points no longer count."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from engines.jobs import sweep
from engines.vllm import commands
from profiles.core import profile
from tests.profiles.kinds.vllm.support import STAND_IN, calls, model_folder, write_profile


def run(path, *sets, **env):
    script = profile.load(str(path)).overridden(["sweep.resume=always", *sets], []).script()
    env = {**os.environ, **env}
    return subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout


def stored(folder="results", model="m"):
    return json.loads(Path(folder, model, f"{model}_tp1.txt").read_text())


def test_another_vllm_starts_afresh_and_each_result_names_its_own():
    path = write_profile("m", batches=[2])
    run(path)
    assert "kept: m" in run(path)
    assert "as it is: it ran on vLLM 0.35.0" in run(path, STAND_IN_VERSION="0.36.1+rocm7")
    versions = [stored(folder)[0]["vllm_version"] for folder in ("results", "results/run-2")]
    assert (versions, len(calls())) == (["0.35.0", "0.36.1+rocm7"], 2)


def test_other_weights_start_afresh():
    path, weights = write_profile("m", batches=[2]), Path("models/m/model.safetensors")
    weights.write_text("old")
    os.utime(weights, (1, 1))
    run(path)
    weights.write_text("new")
    assert "models/m has changed" in run(path)
    assert stored("results/run-2")[0]["status"] == "succeeded"


def test_another_revision_on_the_hub_starts_afresh():
    path, revision = write_profile("m", batches=[2]), Path("hub/models--org--m/refs/main")
    revision.parent.mkdir(parents=True)
    said = []
    for commit in "aab":
        revision.write_text(commit)
        said.append(run(path, "model.1.path=org/m", HF_HUB_CACHE="hub"))
    assert ["org/m has changed" in each for each in said] == [False, False, True]


def test_another_script_starts_afresh():
    path, script = write_profile("m", batches=[2]), Path("a/b/c/benchmark_throughput.py")
    script.parent.mkdir(parents=True)
    said = []
    for ending in ("", "", "# changed"):
        script.write_text(STAND_IN.read_text() + ending)
        said.append(run(path, f"sweep.script={script}", f"launch.python={sys.executable}"))
    assert ["or the script has changed" in each for each in said] == [False, False, True]


def test_mending_a_model_with_no_result_keeps_the_others():
    path = write_profile("m", "greedy", batches=[16])
    run(path)
    model_folder("greedy", mended=True)
    Path("mended").touch()
    assert "kept: m" in run(path)
    assert stored(model="greedy")[0]["status"] == "succeeded"


def test_points_of_an_unknown_version_are_not_mixed_with_new_ones():
    path = write_profile("m", batches=[2])
    run(path)
    Path("results/.sweep/model_1.with").unlink()
    assert "it does not say which vLLM" in run(path)


def test_a_result_file_has_no_secret():
    run(write_profile("greedy", batches=[16]), HF_TOKEN="allocate")
    assert stored(model="greedy")[0]["cause"].endswith('Tried to ****** "2.00" GiB')


@pytest.mark.parametrize("text", [sweep.runner(), commands.library()], ids=["sweep", "points"])
def test_expressions_are_in_variables_for_bash_3(text):
    assert not re.findall(r"=~ (?!\$\w+ ).*", text)
