"""Started in a repository, moetui offers its launch scripts and logs."""

import os
from pathlib import Path

from profiles.actions import nearby
from profiles.document import store
from tests.support import iteration_line, save_profile
from tests.training import STARVING_SCRIPT
from tests.tui_app.driving import dashboard


def write(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def names(paths):
    return sorted(str(path.relative_to(Path.cwd())) for path in paths)


def test_only_scripts_that_launch_training_are_found():
    write(
        **{
            ".git/HEAD": "",
            "TRAIN.SH": STARVING_SCRIPT.replace("\n", "\r\n"),
            "examples/moe/run.sbatch": STARVING_SCRIPT,
            "install.sh": "# then use torchrun\npip install .",
            ".venv/bin/train.sh": STARVING_SCRIPT,
            "a/b/c/d/e/deep.sh": STARVING_SCRIPT,
        }
    )
    os.mkfifo("pipe.sh")
    Path("loop").symlink_to(".")
    Path("dangling.sh").symlink_to("nothing")
    assert names(nearby.scripts(Path.cwd())) == ["TRAIN.SH", "examples/moe/run.sbatch"]


def test_outside_a_repository_no_other_folder_is_entered():
    write(**{"train.sh": STARVING_SCRIPT, "project/train.sh": STARVING_SCRIPT})
    assert names(nearby.scripts(Path.cwd())) == ["train.sh"]


def test_only_logs_of_runs_are_found_and_two_streams_are_one_run():
    write(
        **{
            "slurm-7.out": iteration_line(1),
            "slurm-7.err": "torch.OutOfMemoryError: CUDA out of memory.\n",
            "1-rank.log": f"[step 1/5] started: ranks=1\n{iteration_line(1)}",
            "pip.log": "Successfully installed\n",
        }
    )
    Path("a.out").write_bytes(b"\x7fELF" + bytes(4000))
    ((job, summary),) = nearby.logs(Path.cwd())
    assert (job.name, summary.progress.done, summary.failure.kind) == ("slurm-7.out", 1, "gpu_oom")


async def test_the_users_own_come_first_and_looking_saves_nothing():
    write(**{".git/HEAD": "", "a/run.sh": STARVING_SCRIPT, "b/run.sh": STARVING_SCRIPT})
    write(**{"logs/night.log": iteration_line(7)})
    mine = save_profile("mine", 'extends = "tiny-moe"')
    async with dashboard() as user:
        await user.until(lambda: "2 launch scripts" in user.messages and "1 log" in user.messages)
        order = ["Your files", "a/run.sh", "Saved", "mine", "Bundled", ">tiny-moe"]
        assert sorted(order, key=user.screen.index) == order
        await user.press("tab", "g")
        await user.sees("source")
        await user.press("2")
        await user.sees("night.log")
        await user.sees("7/100")
    assert store.saved() == [mine]
