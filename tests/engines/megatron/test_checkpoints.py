import io
import pickle
import zipfile
from pathlib import Path

import pytest

from engines.megatron import checkpoints
from tests.support import moetui, moetui_json

SAVED = Path("saved")


def tensors():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "x" * 1000)
    return content.getvalue()


FORMATS = {
    "torch": {
        f"mp_rank_0{tp}_00{pp}/{name}.pt": tensors()
        for tp in (0, 1)
        for pp in (0, 1)
        for name in ("model_optim_rng", "distrib_optim")
    },
    "torch_dist": {
        "__0_0.distcp": tensors() * 2,
        "__1_0.distcp": tensors(),
        ".metadata": pickle.dumps(["__0_0.distcp", "__1_0.distcp"]),
    },
}


def save(*steps, kind="torch_dist"):
    for step in steps:
        for name, content in FORMATS[kind].items():
            (path := checkpoints.folder_of(SAVED, step) / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(content)
    checkpoints.mark_latest(SAVED, steps[-1])


def whole():
    return [row["step"] for row in moetui_json("checkpoints", SAVED) if row["whole"]]


@pytest.mark.parametrize("tracked", [10, 20])
@pytest.mark.parametrize("harm", ["missing", "cut", "empty"])
@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in FORMATS for name in FORMATS[k]])
def test_harm_to_any_file_is_seen(kind, name, harm, tracked):
    save(10, 20, kind=kind)
    checkpoints.mark_latest(SAVED, tracked)
    assert [each.is_whole for each in checkpoints.listed(SAVED)] == [True, True]
    path = checkpoints.folder_of(SAVED, 20) / name
    path.write_bytes(path.read_bytes()[: -9 if harm == "cut" else 0])
    if harm == "missing":
        path.unlink()
    assert [each.is_whole for each in checkpoints.listed(SAVED)] == [True, False]
    assert checkpoints.to_continue_from(SAVED) == 10


@pytest.mark.parametrize(
    ("tracker", "step"), [("", 20), ("10\r\n", 10), ("30", 20), ("release", None)]
)
def test_what_the_tracker_leads_to(tracker, step):
    save(10, 20)
    (SAVED / checkpoints.TRACKER).write_text(tracker)
    assert checkpoints.to_continue_from(SAVED) == step


def test_without_a_tracker_the_user_has_started_afresh():
    save(10)
    (SAVED / checkpoints.TRACKER).unlink()
    assert checkpoints.to_continue_from(SAVED) is None


def test_the_train_state_goes_back_with_the_tracker():
    save(10, 20)
    (SAVED / "iter_0000010/train_state.pt").write_text("ten")
    (SAVED / "latest_train_state.pt").write_text("twenty")
    checkpoints.ResumePoint(SAVED, 10, SAVED).arrange()
    assert (SAVED / "latest_train_state.pt").read_text() == "ten"


def test_deleting_names_what_goes_and_spares_what_a_run_needs():
    save(10, 20, 30, 40, 50)
    (SAVED / "iter_0000050/.metadata").unlink()
    checkpoints.ResumePoint(SAVED / "from-20", 20, SAVED).arrange()
    said = moetui("checkpoints", SAVED, "--keep", 1, status=1).stdout
    assert [step for step in range(10, 60, 10) if f"iter_00000{step}" in said] == [10, 30]
    assert whole() == [10, 20, 30, 40]
    moetui("checkpoints", SAVED, "--keep", 0, "--yes")
    assert (whole(), checkpoints.steps_in(SAVED)) == ([20, 40], [20, 40, 50])
