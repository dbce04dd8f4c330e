from pathlib import Path

import pytest

from tests.support import moetui_json, needs_trainer


@needs_trainer
@pytest.mark.slow
def test_the_trainer_does_not_succeed_where_it_cannot_save():
    Path("theirs/iter_0000005/mp_rank_00").mkdir(parents=True)
    Path("theirs/iter_0000005/mp_rank_00/model_optim_rng.pt").write_text("weights")
    (tracker := Path("theirs/latest_checkpointed_iteration.txt")).write_text("5")
    sets = "launch.procs_per_node=1 megatron.expert-model-parallel-size=1 megatron.save=theirs"
    words = [f"--set={each}" for each in sets.split()]
    job = moetui_json("run", "tiny-moe", *words, "--force", "--wait", status=1)
    failure = moetui_json("report", job["id"], status=1)["failure"]
    assert "another trainer's checkpoint" in failure["text"]
    assert tracker.read_text() == "5"
