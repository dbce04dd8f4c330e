"""The list says which runs need a person, without any of them being opened."""

from pathlib import Path

import pytest

from engines.jobs import store
from profiles.actions import summaries
from tests.support import eventually, finished, iteration_line, moetui, moetui_json, shell
from tests.tui_app.driving import dashboard
from tui_app import job_words

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def steps(*numbers, total=400, loss=2.5, **more):
    return "".join(iteration_line(number, loss, total, **more) for number in numbers)


def printing(text, then=""):
    Path("text").write_text(text)
    return f"cat text; {then}"


@pytest.mark.parametrize(
    ("text", "then", "words"),
    [
        (steps(1, 2) + OOM, "exit 143", "failed: GPU OOM"),
        (steps(1, 2) + "KeyError: 'x'", "exit 1", "failed: KeyError"),
        (steps(1, 2), "exit 3", "failed (3)"),
        (steps(1), "", "ended early"),
        (steps(380, 390), "", "ended early"),
        (steps(390, 400), "", "succeeded"),
        (steps(390, 400, total=405), "", "succeeded"),
        (f"{OOM}\n{steps(398, 399, 400)}", "", "succeeded"),
    ],
    ids=range(8),
)
def test_an_ended_job(text, then, words):
    job = finished(printing(text, then))
    assert job_words.status(job, summaries.of(job)).words == words
    assert words in moetui("jobs").stdout


def test_a_long_log_gives_its_cause_and_progress_from_the_end():
    job = finished(
        printing(steps(*range(1, 30000), total=30000) + OOM + "\nnoise" * 20000, "false")
    )
    summary = summaries.of(job)
    assert (summary.progress.done, summary.loss, summary.failure.kind) == (29999, 2.5, "gpu_oom")


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_jobs_that_are_not_chosen_show_their_cause_or_alert(size, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-hunter2")
    finished('echo "ValueError: [b]$HF_TOKEN[/b] is wrong"; exit 1')
    sick = shell(printing(steps(1, 2) + steps(3, 4, loss=float("nan")), "sleep 100"))
    eventually(lambda: "NAN" in sick.log.read_text())
    finished(printing(steps(399, 400, loss=1.234)))
    async with dashboard(size=size) as user:
        await user.press("2")
        for text in ("2 need you", "! loss is NaN", "✗ failed: ValueError", "400/400", "1.234"):
            await user.sees(text)
        assert ("ValueError: [b]" in user.screen) == (size[0] > 80)
        assert "hunter2" not in user.screen
        await user.press("exclamation_mark")
        await user.sees("1 of 2")
        assert "succeeded" not in user.screen
        await user.press("s")
        await user.enter("valueerror")
        await user.sees("1 of 1")


async def test_a_failure_that_was_continued_needs_nobody():
    script = Path("train.sh")
    script.write_text("exit 1")
    failed = store.find(moetui_json("run", "--wait", "--", "bash", script, status=1)["id"])
    async with dashboard() as user:
        await user.press("2")
        await user.sees("1 needs you")
    later = finished("true")
    record = later.folder.path / "job.json"
    record.write_text(later.record.model_copy(update={"continues": failed.id}).model_dump_json())
    async with dashboard() as user:
        await user.press("2")
        await user.sees("1 of 2")
        assert "needs you" not in user.screen


async def test_a_step_takes_one_row_of_the_log_and_shows_its_loss():
    finished(printing(steps(1, 2, 3)))
    async with dashboard() as user:
        await user.press("2")
        await user.until(lambda: user.screen.count("… | lm loss: 2.5") == 3)
