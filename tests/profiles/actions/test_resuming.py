import subprocess
import threading
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.megatron import checkpoints
from profiles.actions import comparison, gate, resuming, stopping
from profiles.actions.job_index import JobIndex
from profiles.core import monitoring, profile
from tests.support import AWKWARD, eventually, moetui, moetui_json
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


def test_live_jobs_that_share_a_folder_are_refused_but_a_chain_is_not(slurm):
    def warnings(prepared):
        return [f for f in prepared.findings if f.rule == "shared-save"]

    first = launch(ON_SLURM)
    assert not warnings(resuming.prepare(first))
    second = gate.launch(resuming.prepare(first))
    assert not JobIndex().refreshed(0).save_conflicts(first)
    same = profile.load(stand_in()).overridden([f"megatron.save={Path.cwd()}/x/../saved/"], [])
    assert [finding.severity for finding in warnings(gate.prepare(same))] == ["error"]
    assert warnings(resuming.prepare(first))  # it has been continued already
    assert not warnings(gate.prepare(same.overridden(["megatron.save=other"], [])))
    third = gate.launch(gate.prepare(same.overridden([ON_SLURM], [])), force=True)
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


@pytest.mark.parametrize(
    ("sets", "is_blocked"),
    [
        ([], True),
        (["megatron.load=saved", "megatron.finetune=true"], True),
        (["megatron.load=elsewhere"], True),
        (["megatron.load=./saved/"], False),
        (["megatron.save=new", "megatron.load=saved"], False),
    ],
)
def test_a_second_run_does_not_replace_the_checkpoints_of_the_first(sets, is_blocked):
    store.wait(launch())
    assert gate.prepare(profile.load(stand_in()).overridden(sets, [])).is_blocked == is_blocked


@pytest.mark.parametrize("sets", [[], ["megatron.finetune=true", "megatron.load=saved"]])
def test_a_requeued_job_continues(slurm, sets):
    job = launch(ON_SLURM, *sets)
    Path("saved").mkdir()
    Path("saved/latest_checkpointed_iteration.txt").write_text("20")
    env = ["env", "SLURM_RESTART_COUNT=1", f"MOETUI_JOB_FOLDER={job.folder.path}"]
    assert "iteration 21/" in subprocess.check_output([*env, "bash", job.folder.script], text=True)
    assert "finetune" not in (job.folder.path / "restart.sh").read_text()


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ({"builtin-trainer.json": "[2]", "rank_00000.pt": "x"}, "lacks rank_00001.pt"),
        ({"mp_rank_00/model_optim_rng.pt": "PK\x03\x04"}, "mp_rank_00 is cut short"),
        ({"mp_rank_00/model_optim_rng.pt": "x", "mp_rank_01/x": ""}, "mp_rank_01 lacks"),
        ({"__0_0.distcp": "x"}, "lacks .metadata"),
        ({"__0_0.distcp": "x", ".metadata": "__0_0.distcp __1_0.distcp"}, "lacks __1_0.distcp"),
    ],
)
def test_a_checkpoint_that_is_not_whole_is_not_loaded(files, damage):
    job = store.wait(launch())
    for name, text in files.items():
        (path := Path("saved/iter_0000003", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert damage in moetui("resume", job.id, status=2).stderr
    whole = saved(2)
    said = moetui("resume", job.id, "--wait").stderr
    assert "from step 2" in said
    assert damage in said
    assert "iteration 3/" in store.list_jobs()[0].log.read_text()
    assert path.exists()
    assert whole.exists()


def saved(step):
    (path := Path(f"saved/iter_{step:07d}/state")).parent.mkdir(parents=True)
    path.write_text(str(step))
    return path


def test_going_back_keeps_the_later_checkpoints_and_takes_new_settings():
    job = store.wait(launch())
    saved(1), saved(3)
    assert "no checkpoint of step 2" in moetui("resume", job.id, "--from-step=2", status=2).stderr
    for folder in ("from-1", "from-1-2"):
        again = moetui_json("resume", job.id, "--from-step=1", "--set=megatron.lr=0.5", "--wait")
        assert Path(again["log"]).read_text().startswith(" iteration 2/")
        assert "--lr 0.5" in Path(again["folder"], "run.sh").read_text()
        assert Path("saved", folder, "iter_0000001/state").read_text() == "1"
        assert checkpoints.latest(Path("saved", folder)) == 4
    assert checkpoints.latest(Path("saved")) == 3
    assert "from step 3" in moetui("resume", job.id, "--set=megatron.save=new", "--wait").stderr
    assert (checkpoints.latest(Path("saved")), checkpoints.latest(Path("new"))) == (3, 6)


@pytest.mark.parametrize(("restarts", "first"), [("0", 1), ("1", 21)])
def test_an_export_continues_when_it_is_requeued(restarts, first):
    text = moetui("export", stand_in(), "--set", ON_SLURM, "--set=megatron.finetune=true").stdout
    Path("saved").mkdir()
    Path("saved/latest_checkpointed_iteration.txt").write_text("20")
    said = subprocess.check_output(["env", f"SLURM_RESTART_COUNT={restarts}", "bash", "-c", text])
    assert said.startswith(b" iteration %d/" % first)
    assert said.count(b"\n") == 5


def test_an_export_does_not_name_moetuis_own_environment(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert "PATH" not in moetui("export", "mixtral-8x7b").stdout


def test_a_requeued_script_continues(stand_ins):
    Path("train.sh").write_text(
        "#!/bin/bash\n#SBATCH --nodes=1\n"
        "srun torchrun pretrain_gpt.py --num-layers 2 --finetune --load base --save saved\n"
    )
    job = gate.launch(gate.prepare(profile.load("train.sh")), force=True)
    assert "--finetune" in stand_ins.take()[-1].args
    Path("saved").mkdir()
    Path("saved/latest_checkpointed_iteration.txt").write_text("20")
    env = ["env", "SLURM_RESTART_COUNT=1", f"MOETUI_JOB_FOLDER={job.folder.path}"]
    subprocess.run([*env, "bash", job.folder.script], check=True)
    assert stand_ins.take()[-1].args[1:] == "--num-layers 2 --load saved --save saved".split()


@pytest.mark.parametrize(("interval", "is_late"), [(100_000, True), (20, False)])
def test_a_first_save_after_the_time_limit_is_warned_of(slurm, interval, is_late):
    sets = [
        "megatron.save=saved",
        f"megatron.save-interval={interval}",
        "megatron.train-iters=500000",
    ]
    findings = gate.prepare(profile.load("mixtral-8x7b").overridden(sets, [])).findings
    assert any(finding.rule == "late-first-save" for finding in findings) == is_late


def test_a_bundled_profile_asks_for_as_many_gpus_as_it_has_ranks():
    assert (
        "--gpus-per-node=4"
        in moetui("export", "mixtral-8x7b", "--set=launch.procs_per_node=4").stdout
    )


def test_a_stop_waits_for_a_checkpoint_and_names_what_is_lost():
    stand_in()
    Path("steps.py").write_text(
        "import os, time\n"
        "os.makedirs('saved/iter_0000007')\n"
        "print(' iteration 9/ 50 | lm loss: 1.0 |')\n"
        "while not os.path.exists('go'): time.sleep(0.02)\n"
        "open('saved/latest_checkpointed_iteration.txt', 'w').write('7')\n"
        "time.sleep(100)"
    )
    job = gate.launch(gate.prepare(profile.load("steps.toml")))
    eventually(job.log.read_text)
    assert "writing a checkpoint" in stopping.at_stake(job)
    threading.Timer(0.5, Path("go").absolute().touch).start()
    assert stopping.stop(job).state == "stopped"
    assert "2 steps since the checkpoint of step 7" in stopping.at_stake(job)


def test_a_save_folder_in_the_home(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    request = gate.prepare(profile.load(stand_in()).overridden(["megatron.save=~/kept"], []))
    store.wait(gate.launch(request))
    assert (request.findings, Path("kept").is_dir(), Path("~").exists()) == ([], True, False)


def test_a_host_that_is_not_the_jobs_is_not_left_out(slurm):
    slurm.begin(job := launch(ON_SLURM))
    job.log.write_text("srun: error: Node failure on elsewhere\n")
    job = lookup.refreshed(job)
    assert resuming.failed_host(job, monitoring.whole(job).failure) is None


def test_a_job_whose_folder_another_run_has_taken_is_not_resumed():
    first = store.wait(launch())
    second = moetui_json("run", stand_in(), "--force", "--wait")
    assert f"another run, {second['id']}" in moetui("resume", first.id, status=1).stderr
    moetui("resume", second["id"], "--wait")
