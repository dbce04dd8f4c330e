from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import store
from profiles.actions import gate, remedies
from profiles.core import monitoring
from profiles.core.profile import load
from tests.support import finished, save_profile

SCRIPT = "python pretrain_gpt.py --num-layers 2 --hidden-size 64 --micro-batch-size 4\n"
TRAINER = """import sys
size = int(sys.argv[sys.argv.index("--micro-batch-size") + 1])
print(f"--- arguments ---\\n  micro_batch_size ...... {size}")
assert size < 4, "CUDA out of memory"
"""


def run(profile):
    job = store.wait(gate.launch(gate.prepare(profile), force=True))
    return job, monitoring.whole(job).failure


def test_a_script_that_ran_out_of_memory_runs_with_the_fix():
    Path("train.sh").write_text(SCRIPT)
    Path("pretrain_gpt.py").write_text(TRAINER)
    job, failure = run(load("train.sh"))
    assert remedies.is_offered(job, failure)
    draft = remedies.draft_for(job, failure)
    assert remedies.draft_for(job, failure).path == draft.path
    assert not draft.owns(("kind",))
    assert run(draft.resolved())[0].state == "succeeded"
    assert Path("train.sh").read_text() == SCRIPT
    draft.apply({"megatron.num-layers": "4"})
    draft.save()
    assert remedies.draft_for(job, failure).path.stem == f"{draft.path.stem}-2"


def test_a_variable_is_set_once():
    job = finished("echo 'Failed to bind NVLink SHARP (NVLS)'; exit 1")
    draft = remedies.draft_for(job, monitoring.whole(job).failure)
    assert str(draft.profile.values["env", "NCCL_NVLS_ENABLE"]) == "0"
    with pytest.raises(UserError, match="already"):
        remedies.draft_for(*run(draft.resolved()))


def test_a_servers_model_gets_the_length_that_fits():
    said = "ValueError: KV cache is needed. The estimated maximum model length is 512."
    setup = f"echo 'vLLM API server version 1'; echo '{said}'; false"
    text = f'format = 1\nkind = "vllm"\nmode = "serve"\nlaunch.setup = "{setup}"\n'
    save_profile("served", text + '[model.2]\npath = "a/b"\n')
    draft = remedies.draft_for(*run(load("served")))
    assert str(draft.profile.values["model", "2", "max_model_len"]) == "512"


def test_a_setting_that_the_job_cannot_take_is_refused():
    job = finished("echo '- arguments -'; echo 'ValueError: Global shape mismatch for a'; exit 1")
    with pytest.raises(UserError, match="use-checkpoint-args"):
        remedies.draft_for(job, monitoring.whole(job).failure)
