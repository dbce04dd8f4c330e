import errno
import os
import threading
from pathlib import Path

import pytest

from engines.errors import UserError
from profiles.actions.draft import Draft
from profiles.core import profile
from profiles.core.registry import KINDS
from profiles.document import store
from profiles.document.values import Number
from tests.support import save_profile

TEXT = '# mine\nscript = "train.py"\n\n[megatron]\nseed = 1  # lucky\n'
SEED = ("megatron", "seed")


@pytest.fixture
def draft():
    edited = Draft(save_profile("mine", TEXT))
    edited.set({SEED: Number("2")})
    return edited


def test_save_keeps_comments_permissions_and_line_ends():
    path = save_profile("mine", TEXT.replace("\n", "\r\n"))
    path.chmod(0o640)
    draft = Draft(path)
    draft.set({SEED: Number("2")})
    draft.save()
    assert path.read_bytes() == TEXT.replace("= 1", "= 2").replace("\n", "\r\n").encode()
    assert (path.stat().st_mode & 0o777, draft.is_changed) == (0o640, False)


def test_save_writes_through_a_link():
    target = save_profile("mine", TEXT)
    Path("link.toml").symlink_to(target)
    draft = Draft(Path("link.toml").absolute())
    draft.set({SEED: Number("2")})
    draft.save()
    assert Path("link.toml").is_symlink()
    assert "seed = 2" in target.read_text()


def test_undo_goes_back_through_a_save(draft):
    draft.save()
    assert draft.undo() == [SEED]
    assert (draft.profile.values[SEED], draft.is_changed) == ("1", True)
    with pytest.raises(UserError, match="nothing to undo"):
        draft.undo()


def test_a_change_elsewhere_is_never_overwritten_unasked(draft):
    before = draft.path.stat()
    draft.path.write_text(TEXT.replace("= 1", "= 9"))
    os.utime(draft.path, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size, same time
    with pytest.raises(store.ChangedElsewhere):
        draft.save()
    assert "seed = 9" in draft.path.read_text()
    draft.reload()
    assert draft.profile.values[SEED] == "9"
    draft.undo()
    assert draft.profile.values[SEED] == "2"


def test_nor_is_a_deletion_undone_unasked(draft):
    draft.path.unlink()
    with pytest.raises(store.ChangedElsewhere):
        draft.save()
    draft.save(overwrite=True)
    assert "seed = 2" in draft.path.read_text()


def test_of_many_saves_at_once_exactly_one_wins():
    path, winners = save_profile("mine", TEXT), []
    barrier = threading.Barrier(8)

    def save(number):
        draft = Draft(path)
        draft.set({SEED: Number(100 + number)})
        barrier.wait()
        try:
            draft.save()
        except store.ChangedElsewhere:
            return
        winners.append(number)

    threads = [threading.Thread(target=save, args=[number]) for number in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    (winner,) = winners
    assert f"seed = {100 + winner}" in path.read_text()


def test_a_full_disk_loses_neither_the_file_nor_the_edit(draft, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"cannot save .*mine\.toml: No space left"):
        draft.save()
    assert list(draft.path.parent.iterdir()) == [draft.path]
    assert (draft.path.read_text(), draft.is_changed) == (TEXT, True)


@pytest.mark.parametrize("key", [("launch", "nodes"), ("extends",), ("kind",), SEED])
def test_an_invalid_draft_is_saved_and_opens_again(draft, key):
    draft.set({key: "wrong"})
    draft.save()
    assert [(f.severity, f.keys) for f in Draft(draft.path).findings] == [
        ("error", (".".join(key),))
    ]


def test_bundled_profiles_are_read_only():
    draft = Draft(store.find("tiny-moe"))
    for change in (draft.save, lambda: draft.rename("x"), lambda: store.delete(draft.path)):
        with pytest.raises(UserError, match="read-only"):
            change()


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-x", "a\nb", "tiny-moe", "taken"])
def test_a_name_cannot_leave_the_folder_or_replace_a_profile(draft, name):
    taken = save_profile("taken", "# precious")
    for action in (draft.save_copy, draft.rename):
        with pytest.raises(UserError):
            action(name)
    assert (store.saved(), taken.read_text()) == ([draft.path, taken], "# precious")


def test_a_copy_keeps_its_parent_though_it_moves_away():
    Path("base.toml").write_text(TEXT)
    Path("child.toml").write_text('extends = "base"')
    Draft(Path("child.toml").absolute()).save_copy("copy")
    assert profile.load("copy").values[SEED] == "1"


def test_a_parent_is_not_renamed_from_under_its_children(draft):
    save_profile("child", 'extends = "mine"')
    with pytest.raises(UserError, match="child would lose it"):
        draft.rename("other")


def test_an_inherited_value_is_not_unset_silently():
    save_profile("mine", TEXT)
    with pytest.raises(UserError, match="inherited"):
        Draft(save_profile("child", 'extends = "mine"')).unset(SEED)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_profile_has_no_findings(kind):
    script = profile.load("tiny-moe").script()
    save_profile("other", "").with_name("train.sh").write_text(script)
    assert Draft(save_profile("new", KINDS[kind].template)).findings == []


def test_undo_does_not_reach_back_past_a_change_picked_up_from_elsewhere(draft):
    draft.save()
    draft.path.write_text(TEXT.replace("= 1", "= 9"))
    draft.refresh()
    assert draft.profile.values[SEED] == "9"
    with pytest.raises(UserError, match="nothing to undo"):
        draft.undo()


def test_a_name_too_long_for_the_file_system_is_refused(draft):
    with pytest.raises(UserError, match="too long"):
        draft.save_copy("专" * 90)
