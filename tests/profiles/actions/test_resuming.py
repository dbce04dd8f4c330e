import subprocess
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import lookup, store
from profiles.actions import comparison, gate, resuming
from profiles.actions.job_index import JobIndex
from profiles.core import monitoring, profile
from tests.support import AWKWARD, moetui, moetui_json
from tests.training import stand_in

ON_SLURM = "launch.backend=slurm"


def launch(*sets):
    return gate.launch(gate.prepare(profile.load(stand_in()).overridden(sets, [])))


@pytest.mark.parametrize("folder", ["saved", *AWKWARD[:4], "* ~ !! {a,b}"])
def test_segments_continue_from_the_checkpoint_and_plot_as_one(folder):
    first = store.wait(launch(f"megatron.save={folder}", "megatron.finetune=true"))
    second = store.wait(gate.launch(resuming.prepare(first)))
    assert "--finetune" not in second.folder.script.read_text()
    (loss, *_) = monitoring.whole(second).charts
    # The first went two steps past its checkpoint, with a loss that the second must replace.
    assert loss.curves["train"].points == [(n, 10 - n) for n in range(1, 4)] + [
        (n, 20 - n) for n in range(4, 9)
    ]
    assert comparison.save_csv([second], Path("all.csv")) == 8
    assert not Path("pwned").exists()


def test_what_cannot_be_continued_says_why():
    job = store.wait(launch("megatron.train-iters=3"))
    assert "complete" in moetui("resume", job.id, status=2).stderr
    Path("saved/latest_checkpointed_iteration.txt").unlink()
    assert "no checkpoint in" in moetui("resume", job.id, status=2).stderr
    plain = moetui_json("run", "--wait", "--", "true")
    assert "no --save folder" in moetui("resume", plain["id"], status=2).stderr
    assert "only Slurm" in moetui("run", stand_in(), "--chain", 2, status=2).stderr
    assert len(store.list_jobs()) == 2


@pytest.mark.parametrize(
    ("saved", "status", "says"), [(None, 1, "no checkpoint"), ("99", 0, "complete")]
)
def test_a_queued_segment_neither_starts_afresh_nor_idles(slurm, saved, status, says):
    queued = gate.launch(resuming.prepare(launch(ON_SLURM)))
    assert "--dependency=afterany:101" in next(c for c in reversed(slurm.calls) if c[0] == "sbatch")
    if saved:
        Path("saved").mkdir()
        Path("saved/latest_checkpointed_iteration.txt").write_text(saved)
    done = subprocess.run(["bash", queued.folder.script], capture_output=True, text=True)
    assert (done.returncode, says in done.stdout + done.stderr) == (status, True)
    assert "iteration " not in done.stdout


def test_stopping_a_chain_cancels_its_tail_first(slurm):
    chain = [launch(ON_SLURM)]
    for _ in range(2):
        chain.append(gate.launch(resuming.prepare(chain[-1])))
    lookup.stop(chain[0])
    assert [call[-1] for call in slurm.calls if call[0] == "scancel"] == ["103", "102", "101"]


def test_live_jobs_that_share_a_folder_are_warned_of_but_a_chain_is_not(slurm):
    def warnings(prepared):
        return [f for f in prepared.findings if f.rule == "shared-save"]

    first = launch(ON_SLURM)
    assert not warnings(resuming.prepare(first))
    second = gate.launch(resuming.prepare(first))
    assert not JobIndex().refreshed(0).save_conflicts(first)
    same = profile.load(stand_in()).overridden([f"megatron.save={Path.cwd()}/x/../saved/"], [])
    assert len(warnings(gate.prepare(same))) == 2
    assert not warnings(gate.prepare(same.overridden(["megatron.save=other"], [])))
    third = launch(ON_SLURM)
    assert {job.id for job in JobIndex().refreshed(0).save_conflicts(third)} == {
        first.id,
        second.id,
    }


def test_the_failed_host_is_left_out_beside_those_left_out_before(slurm):
    job = launch(ON_SLURM, "launch.slurm.exclude=n[8-9]")
    job.log.write_text(
        "slurmstepd: error: *** JOB 101 ON n1 CANCELLED AT 2026-01-01T10:00:00"
        " DUE TO TIME LIMIT ***\n"
    )
    assert resuming.failed_host(job, monitoring.whole(job).failure) is None
    job.log.write_text("srun: error: Node failure on n2\n")
    host = resuming.failed_host(job, monitoring.whole(job).failure)
    assert "#SBATCH --exclude=n[8-9],n2\n" in resuming.prepare(job, [host]).script
    with pytest.raises(UserError, match="not the name of a host"):
        resuming.prepare(job, ["a b"])
