"""A user's own script in Configure and the Simulator."""

from pathlib import Path

from engines.jobs import store
from profiles.document import store as profiles
from tests.profiles.kinds.script.running import ended, lay_out, trainings, value_of
from tests.support import DATA
from tests.tui_app.driving import dashboard

MODEL = (DATA / "scripts/two_nodes/model.conf").read_text()
SCRIPT = f"""==> train.sh
. ./model.conf
export CUDA_DEVICE_MAX_CONNECTIONS=1
torchrun --nproc-per-node 4 pretrain_gpt.py "${{MODEL[@]}}" --train-iters 9 \\
    --expert-model-parallel-size $EP
==> model.conf
{MODEL}"""


def opened(text=SCRIPT, **options):
    lay_out(text)
    return dashboard(Path("train.sh").absolute(), **options)


async def test_an_edit_is_placed_judged_shown_and_launched(stand_ins):
    async with opened() as user:
        await user.sees("no errors")
        await user.edit("expert-model-parallel-size", "3")
        await user.sees("edited, model.conf:1")
        await user.sees("not divisible")
        await user.press("f", "escape")
        await user.edit("swiglu", "")
        await user.press("escape", "r")
        await user.sees("+EP=2")
        await user.press("exclamation_mark")  # the stand-ins make this a login node
        job = ended((await user.until(store.list_jobs))[0])
    (call,) = trainings(stand_ins.take())
    assert (job.name, value_of("expert-model-parallel-size", call)) == ("train", ["2"])
    assert Path("model.conf").read_text() == MODEL
    assert profiles.saved() == []


async def test_edits_are_saved_apart_or_written_back_on_request():
    async with opened(size=(160, 48)) as user:
        await user.sees("no errors")
        await user.edit("train-iters", "7")
        await user.sees("--train-iters 7")
        await user.press("escape", "D")
        assert "your script" in user.messages
        await user.press("s", "enter")
        (saved,) = profiles.saved()
        assert "train-iters = 7" in saved.read_text()
        assert "--train-iters 9" in Path("train.sh").read_text()
        await user.press("W")
        await user.sees("Change your own files?")
        await user.press("enter")
        await user.sees("the script runs as it is")
    assert "--train-iters 7" in Path("train.sh").read_text()


async def test_arguments_are_asked_for_and_an_edit_that_cannot_hold_is_an_error():
    text = SCRIPT.replace(". ./model.conf", "DEPTH=$1\n. ./model.conf").replace(
        "layers 2", "layers $DEPTH"
    )
    async with opened(text) as user:
        await user.sees("argument 1 of the script")
        assert "DEPTH" in user.screen
        await user.enter("6")
        await user.sees("no errors")
        await user.press("a")
        await user.enter("launch.srun.mpi=pmix")
        await user.sees("does not go through srun")


async def test_a_layout_from_the_simulator_becomes_edits(stand_ins):
    async with opened() as user:
        await user.sees("no errors")
        await user.press("6", "L")
        await user.enter("8")
        await user.sees("enter apply")
        await user.press("enter", "r")
        await user.sees("+torchrun --nproc-per-node 8")
