"""A script's job: its logs, its diagnosis, and continuing it."""

import os
from pathlib import Path

import pytest

from engines.jobs import store
from profiles.actions import gate, resuming
from profiles.core import monitoring
from tests.profiles.kinds.script.running import ended, launch, lay_out, trainings, value_of
from tests.support import eventually, iteration_line, moetui, moetui_json

RUN = "torchrun t.py --num-layers 4"
FAILS = f"""#!/bin/sh
printf '{iteration_line(1)}{iteration_line(2)}'
/bin/sleep 0.3  # for a pipe to pass the steps on first
echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2
exit 1
"""


@pytest.mark.parametrize(
    "script",
    [
        f"{RUN} | tee train.log",
        f"{RUN} > train.log 2>&1; echo over",
        f"{RUN} > out.log 2> errors.log",
        f"mkdir -p logs; cd logs; {RUN} &> run-$(date +%F).log",
        f"{RUN} 2>&1 | grep -v noise | tee -a train.log > /dev/null",
        f"exec > >(tee all.log > /dev/null) 2>&1\n{RUN}\nsleep 1",
        f"nohup sh -c 'sleep 1; {RUN}' > train.log 2>&1 &",
        f"#SBATCH -o logs/%x-%j.out -e logs/%j.err\n{RUN}".replace(" -e", "\n#SBATCH -e"),
        f"#SBATCH -t 5\n{RUN} > job-$SLURM_JOB_ID.log",
    ],
)
def test_curves_and_the_cause_are_found_wherever_the_output_goes(script, stand_ins):
    lay_out(script)
    stand_ins.add("torchrun", FAILS)
    snapshot = monitoring.whole(ended(launch()))
    assert [step for step, _ in snapshot.charts[0].curves["train"].points] == [1, 2]
    assert snapshot.failure.kind == "gpu_oom"
    assert "out of memory" in (snapshot.failure.file or snapshot.job.log).read_text()


def test_an_earlier_runs_log_is_not_shown_as_this_ones_nor_lost_to_the_next(stand_ins):
    lay_out(f"until [ -e go ]; do sleep 1; done\n{RUN} > train.log")
    Path("train.log").write_text("from last week\n")
    os.utime("train.log", (0, 0))
    first = launch()
    assert first.log.read_text() == ""
    Path("go").touch()
    assert "iteration" in moetui("logs", first.id, "--follow").stdout
    stand_ins.add("torchrun", "#!/bin/sh\necho the second\n")
    second = ended(launch())
    assert "iteration" in store.find(first.id).log.read_text()
    assert second.log.read_text() == "the second\n"


def test_a_job_lasts_as_long_as_what_it_left_in_the_background(stand_ins):
    lay_out(f"nohup {RUN} > train.log &\ntouch over")
    stand_ins.add("torchrun", "#!/bin/sh\nexec /bin/sleep 300\n")
    job = launch()
    eventually(Path("over").exists)
    assert store.find(job.id).state == "running"
    assert moetui_json("stop", job.id)["state"] == "stopped"


def test_it_continues_from_its_own_copies_and_environment(stand_ins, monkeypatch):
    lay_out(
        f"==> train.sh\n. ./conf\ncd work\n{RUN} --lr ${{LR:-1}} $SAVE --load base --finetune\n"
        "==> conf\nSAVE='--save ckpt'\n==> work/ckpt\n"
    )
    Path("work/ckpt").unlink()
    Path("work/ckpt").mkdir()
    monkeypatch.setenv("LR", "7")
    job = ended(launch(["megatron.seed=3"]))
    monkeypatch.delenv("LR")
    Path("work/ckpt/latest_checkpointed_iteration.txt").write_text("5")
    Path("conf").write_text("SAVE='--save elsewhere'")
    Path("train.sh").unlink()
    os.chdir("/")
    stand_ins.take()
    ended(gate.launch(resuming.prepare(job), on_login_node=True))
    (call,) = trainings(stand_ins.take())
    values = [value_of(flag, call) for flag in ("lr", "seed", "save", "load", "finetune")]
    assert values == [["7"], ["3"], ["ckpt"], ["ckpt"], None]
