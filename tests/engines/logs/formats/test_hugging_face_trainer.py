"""The real Trainer, on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import moetui_json

SCRIPT = """
import json, torch
from transformers import MixtralConfig, MixtralForCausalLM, Trainer, TrainingArguments

sizes = dict(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1)
model = MixtralForCausalLM(MixtralConfig(num_attention_heads=2, num_key_value_heads=2, **sizes))
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (16, 8))]
steps = dict(max_steps=12, logging_steps=3, eval_strategy="steps", eval_steps=6)
arguments = TrainingArguments("out", use_cpu=True, report_to=[], save_strategy="no", **steps)
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
trainer.train()
json.dump(trainer.state.log_history, open("history.json", "w"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("streams", ["> x.out 2>&1", "> x.out 2> x.err"])
def test_its_log_gives_what_it_recorded_itself(streams):
    Path("train.py").write_text(SCRIPT)
    # The bar skips steps that take under a tenth of a second.
    environment = os.environ | {"TQDM_MININTERVAL": "0", "TQDM_MINITERS": "1"}
    subprocess.run(f"{sys.executable} train.py {streams}", shell=True, env=environment, check=True)
    history, found = json.loads(Path("history.json").read_text()), moetui_json("report", "x.out")
    for table, key in (("iterations", "loss"), ("validation", "eval_loss")):
        recorded = {row["step"]: row[key] for row in history if key in row}
        read = {row["iteration"]: row["loss"] for row in found[table]}
        assert len(recorded) > 1
        assert read == pytest.approx(recorded, rel=1e-3)
